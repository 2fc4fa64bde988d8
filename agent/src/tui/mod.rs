//! The live view of `cgwarden top`.
//!
//! The `feed` asks the agent, `app` holds what it said and what the user chose, and `draw` turns
//! that into a screen. The screen has a thread of its own, so a slow agent never delays a key.

mod app;
mod cursor;
mod draw;
mod feed;
mod keys;
mod outline;
mod past;
mod terminal;
#[cfg(test)]
mod tests;
mod timeline;

use std::sync::mpsc;
use std::{io, thread};

use ratatui::crossterm::event::{self, Event};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use self::app::App;
pub use self::feed::{Feed, Origin};
use self::feed::{Interest, Update};
use self::keys::Effect;
use self::terminal::Screen;
use crate::answers::replay::Replay;

enum Message {
    Input(io::Result<Event>),
    Update(Box<Update>),
    Stop,
}

/// Shows what `feed` finds, or the `past`, until the user quits or a signal ends it.
pub async fn run(feed: Feed, past: Option<Replay>, colour: bool) -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let (sender, inbox) = mpsc::channel();
    let mut app = App::new(feed.origin, colour);
    if let Some(replay) = past {
        app.go_to(Some(replay.at));
        _ = sender.send(Message::Update(Box::new(Update::Past(replay.at, replay))));
    }
    let (interest, wanted) = watch::channel(app.interest());

    let screen = Screen::open()?;
    let input = sender.clone();
    thread::Builder::new()
        .spawn(move || while input.send(Message::Input(event::read())).is_ok() {})?;
    let mut shown = spawn_blocking(move || show(screen, app, &inbox, &interest));

    // A send fails only once the screen has closed.
    let send = |message| drop(sender.send(message));
    tokio::select! {
        ended = &mut shown => return ended?,
        _ = feed.run(wanted, |update| send(Message::Update(Box::new(update)))) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        _ = hangup.recv() => {}
    }
    send(Message::Stop);
    shown.await?
}

fn show(
    mut screen: Screen,
    mut app: App,
    inbox: &mpsc::Receiver<Message>,
    interest: &watch::Sender<Interest>,
) -> io::Result<()> {
    while let Ok(first) = inbox.recv() {
        // Whatever has piled up gets one frame, so a held key never runs on.
        for message in [first].into_iter().chain(inbox.try_iter()) {
            match message {
                Message::Stop => return Ok(()),
                Message::Update(update) => app.absorb(*update),
                Message::Input(event) => {
                    match event?.as_key_press_event().and_then(|key| keys::press(&mut app, key)) {
                        Some(Effect::Quit) => return Ok(()),
                        Some(Effect::Repaint) => screen.repaint()?,
                        None => {}
                    }
                }
            }
        }
        let now = app.interest();
        interest.send_if_modified(|before| std::mem::replace(before, now.clone()) != now);
        screen.draw(|frame| draw::screen(frame, &mut app))?;
    }
    Ok(())
}
