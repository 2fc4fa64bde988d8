//! How everything reaches the control loop.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use super::AgentError;
use super::control_loop::ControlLoop;
use super::load::Loaded;
use crate::control::Input;

/// Work on the loop's thread that needs the stored state, or else learns why there is none.
pub type Call = Box<dyn FnOnce(&mut ControlLoop, Result<(), AgentError>) + Send>;

pub enum Message {
    Input(Box<Input>),
    WithState(Call),
    /// Work on the loop's thread that takes the controller as it is.
    Run(Box<dyn FnOnce(&mut ControlLoop) + Send>),
    Loaded(Result<Loaded, AgentError>),
}

#[derive(Clone)]
pub struct Mailer {
    messages: mpsc::Sender<Message>,
    bell: Arc<OwnedFd>,
}

pub struct Mailbox {
    messages: mpsc::Receiver<Message>,
    bell: Arc<OwnedFd>,
}

pub fn open() -> io::Result<(Mailer, Mailbox)> {
    let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let (sender, receiver) = mpsc::channel();
    Ok((Mailer { messages: sender, bell: Arc::clone(&bell) }, Mailbox { messages: receiver, bell }))
}

impl Mailer {
    /// A loop that has stopped drops the message, and so the sender of any reply in it.
    pub fn send(&self, message: Message) {
        if self.messages.send(message).is_ok() {
            _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
        }
    }

    pub fn input(&self, input: Input) {
        self.send(Message::Input(Box::new(input)));
    }
}

impl Mailbox {
    pub fn take(&self) -> Option<Message> {
        self.messages.try_recv().ok()
    }

    /// Sleeps until there may be a message or an alarm, or for `timeout`.
    pub fn wait(&self, alarms: Option<BorrowedFd<'_>>, timeout: Option<Duration>) {
        let bell = self.bell.as_fd();
        let mut fds =
            [bell, alarms.unwrap_or(bell)].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        // A signal only makes the loop look early.
        if poll(&mut fds, timeout.as_ref()).is_ok() && !fds[0].revents().is_empty() {
            _ = rustix::io::read(bell, &mut [0; 8]);
        }
    }
}
