//! Text from outside, made safe to show.

use std::fmt::{self, Write};

/// Displays text with whatever could steer a terminal or forge a log line escaped.
#[derive(Clone, Copy, Debug)]
pub struct Printable<'a>(pub &'a [u8]);

impl<'a> From<&'a str> for Printable<'a> {
    fn from(text: &'a str) -> Self {
        Self(text.as_bytes())
    }
}

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                match c {
                    // systemd spells its own escapes with a backslash, which must stay as typed.
                    '\\' | '\'' | '"' => f.write_char(c)?,
                    _ => write!(f, "{}", c.escape_debug())?,
                }
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_text_is_unchanged() {
        let text = r"/system.slice/a\x2db.service 'é' 日本";
        assert_eq!(Printable::from(text).to_string(), text);
    }

    #[test]
    fn controls_and_odd_bytes_are_escaped() {
        let shown = Printable(b"a\x1b[2J\n\xff\xe2\x80\xae").to_string();
        assert_eq!(shown, r"a\u{1b}[2J\n\xff\u{202e}");
    }
}
