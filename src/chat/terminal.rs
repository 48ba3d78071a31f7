//! Reading from and writing to the user.

use std::io::{self, IsTerminal, Write};

use jangate_protocol::printable;
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};

/// A remark that is not part of the answer.
pub(super) fn note(text: &str) {
    let _ = writeln!(io::stderr(), "[{}]", printable(text));
}

pub(super) struct Terminal {
    input: Lines<BufReader<Stdin>>,
    pub(super) is_interactive: bool,
    mid_line: bool,
}

impl Terminal {
    pub(super) fn new() -> Self {
        let input = BufReader::new(tokio::io::stdin()).lines();
        Self { input, is_interactive: io::stdin().is_terminal(), mid_line: false }
    }

    /// `None` at the end of input. Cancel safe.
    pub(super) async fn ask(&mut self, prompt: &str) -> io::Result<Option<String>> {
        if self.is_interactive {
            write!(io::stderr(), "{}", printable(prompt))?;
        }
        self.input.next_line().await
    }

    pub(super) fn stream(&mut self, text: &str) -> io::Result<()> {
        if !text.is_empty() {
            self.mid_line = !text.ends_with('\n');
        }
        let mut out = io::stdout();
        out.write_all(printable(text).as_bytes())?;
        out.flush()
    }

    pub(super) fn end_line(&mut self) -> io::Result<()> {
        if self.mid_line { self.stream("\n") } else { Ok(()) }
    }
}
