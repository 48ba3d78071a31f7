//! Reading from and writing to the user.

use std::io::{self, IsTerminal, Write};

use jangate_protocol::printable;
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};

use crate::output::AnswerText;

pub(super) struct Terminal {
    input: Lines<BufReader<Stdin>>,
    pub(super) is_interactive: bool,
    pub(super) answer: AnswerText,
}

impl Terminal {
    pub(super) fn new() -> Self {
        let input = BufReader::new(tokio::io::stdin()).lines();
        Self { input, is_interactive: io::stdin().is_terminal(), answer: AnswerText::default() }
    }

    /// `None` at the end of input. Cancel safe.
    pub(super) async fn ask(&mut self, prompt: &str) -> io::Result<Option<String>> {
        if self.is_interactive {
            write!(io::stderr(), "{}", printable(prompt))?;
        }
        self.input.next_line().await
    }
}
