//! Reading a message and showing a reply.

use std::io::{self, IsTerminal};

use ostler::{ErrorKind, Result};
use ostler_core::{Context, text::printable, turn::LARGEST_MESSAGE};
use ostler_process::files;

use super::output;

/// The argument itself, or for `-` standard input.
pub fn message(argument: &str) -> Result<String> {
    if argument != "-" {
        return Ok(argument.into());
    }
    match files::read_input((LARGEST_MESSAGE + "\u{feff}\r\n".len()) as u64) {
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
            Err(ErrorKind::Usage.error(format!("the message is over {} MB", LARGEST_MESSAGE >> 20)))
        }
        read => read.cannot("read the message"),
    }
}

#[derive(Default)]
pub struct Reply {
    /// What has not been shown yet.
    pub text: String,
    mid_line: bool,
}

impl Reply {
    pub fn flush(&mut self, end_line: bool) {
        if let Some(last) = self.text.chars().last() {
            self.mid_line = last != '\n';
        }
        if end_line && std::mem::take(&mut self.mid_line) {
            self.text.push('\n');
        }
        let text = std::mem::take(&mut self.text);
        let shown = if io::stdout().is_terminal() { printable(&text.replace("\r\n", "\n")).into_owned() } else { text };
        output::write(shown.as_bytes());
    }
}
