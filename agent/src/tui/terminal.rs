//! Taking the terminal over, and giving it back however the program ends.

use std::io::{self, BufWriter, Stdout};
use std::mem::ManuallyDrop;
use std::{panic, process};

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::cursor::Show;
use ratatui::crossterm::execute;
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::{Frame, Terminal};

/// ratatui's own clean-up panics on a terminal that has hung up, so it is never run.
pub struct Screen(ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>);

impl Screen {
    pub fn open() -> io::Result<Self> {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
            // The other threads would draw over the report.
            process::exit(101);
        }));
        let backend = CrosstermBackend::new(BufWriter::new(io::stdout()));
        let mut screen = Self(ManuallyDrop::new(Terminal::new(backend)?));
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen)?;
        screen.repaint()?;
        Ok(screen)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.0.draw(draw).map(drop)
    }

    /// Makes the next frame a whole one, in case something else has written here.
    pub fn repaint(&mut self) -> io::Result<()> {
        let area = self.0.size()?.into();
        self.0.resize(area)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

/// This fails only if the terminal has gone.
fn restore() {
    let _ = terminal::disable_raw_mode();
    let _ = execute!(io::stdout(), LeaveAlternateScreen, Show);
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::{env, thread};

    use super::*;

    /// It runs itself again on the terminal that `script` makes, and panics there.
    #[test]
    fn a_panic_on_any_thread_gives_the_terminal_back() {
        if env::var_os("PANIC_ON_SCREEN").is_some() {
            let _screen = Screen::open().unwrap();
            thread::spawn(|| panic!("on purpose")).join().unwrap();
        }
        let mut script = Command::new("script");
        script.args([
            "-qc",
            r#""$PANIC_ON_SCREEN" --nocapture a_panic_on_any; stty -a"#,
            "/dev/null",
        ]);
        script.env("SHELL", "/bin/sh").env("PANIC_ON_SCREEN", env::current_exe().unwrap());

        let shown = String::from_utf8(script.output().unwrap().stdout).unwrap();

        let (_, afterwards) = shown.split_once("\x1b[?1049l\x1b[?25h").expect(&shown);
        assert!(afterwards.contains("on purpose") && afterwards.contains(" icanon"), "{shown}");
    }
}
