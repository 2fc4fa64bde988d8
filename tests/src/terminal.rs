//! A command on a pseudo-terminal, and the screen that a user would see.

#![expect(unsafe_code, reason = "the standard library has no pseudo-terminals")]

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::process::Child;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{mem, ptr, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::wait::poll;
use crate::{command, eventually_some};

/// A terminal of 80 columns and 24 rows. Its command is killed when it is dropped.
pub struct Terminal {
    child: Child,
    keyboard: File,
    shown: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    /// Starts a command line, in a session of its own.
    #[track_caller]
    pub fn start(line: &str) -> Self {
        let mut command = command(&format!("setsid -c env TERM=xterm {line}"));
        let size = libc::winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
        let (mut master, mut slave) = (0, 0);
        // SAFETY: the pointers are valid or null, and on success both descriptors are new.
        let (keyboard, line) = unsafe {
            assert_eq!(
                libc::openpty(&mut master, &mut slave, ptr::null_mut(), ptr::null(), &size),
                0
            );
            (File::from_raw_fd(master), File::from_raw_fd(slave))
        };
        let copy = |file: &File| file.try_clone().expect("a descriptor can be copied");
        let child = command.stdin(copy(&line)).stdout(copy(&line)).stderr(copy(&line)).spawn();

        let shown = Arc::<Mutex<Vec<u8>>>::default();
        let (mut output, sink, mut chunk) = (copy(&keyboard), Arc::clone(&shown), [0; 4096]);
        thread::spawn(move || {
            while let Ok(length @ 1..) = output.read(&mut chunk) {
                sink.lock().expect("no holder panics").extend(&chunk[..length]);
            }
        });
        Self { child: child.expect("setsid can be started"), keyboard, shown }
    }

    /// Types `keys`.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).expect("the terminal is open");
        self
    }

    /// Waits until one line of the screen has all of `texts`.
    #[track_caller]
    pub fn shows(&mut self, texts: &[&str]) -> &mut Self {
        let has_all = |line: &str| texts.iter().all(|text| line.contains(text));
        let found = poll(|| self.screen().contents().lines().any(has_all).then_some(()));
        assert!(found.is_some(), "no line has {texts:?} in\n{}", self.screen().contents());
        self
    }

    /// What is on the screen now.
    pub fn screen(&self) -> vt100::Screen {
        let mut parser = vt100::Parser::new(24, 80, 0);
        parser.process(&self.bytes());
        parser.screen().clone()
    }

    /// All that the command has written.
    pub fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.shown.lock().expect("no holder panics")
    }

    /// Sends `signal` to the command.
    pub fn signal(&mut self, signal: Signal) -> &mut Self {
        kill_process(Pid::from_child(&self.child), signal).expect("a child can be signalled");
        self
    }

    /// Waits until the command has succeeded, and has left the terminal as a shell needs it.
    #[track_caller]
    pub fn ends_cleanly(&mut self) {
        let status = eventually_some("it ends", || self.child.try_wait().expect("it is a child"));
        assert!(status.success(), "{status}:\n{}", self.screen().contents());
        eventually_some("the screen and the cursor are back", || {
            Some(self.screen()).filter(|it| !it.alternate_screen() && !it.hide_cursor())
        });
        // SAFETY: zeroes are valid settings, and the call only fills them in.
        let settings = unsafe {
            let mut settings = mem::zeroed();
            assert_eq!(libc::tcgetattr(self.keyboard.as_raw_fd(), &mut settings), 0);
            settings
        };
        assert_ne!(settings.c_lflag & libc::ICANON, 0, "the terminal is still raw");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
