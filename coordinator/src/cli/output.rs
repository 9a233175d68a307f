//! Results on standard output, everything else on standard error, and the exit code.

use std::io::{self, ErrorKind, Write};

use anyhow::Context;
use serde::Serialize;

use crate::report::printable;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Success = 0,
    CouldNotAsk = 1,
    Usage = 2,
    Blocked = 3,
    RunFailed = 4,
    /// What a shell reports for Ctrl-C.
    Detached = 130,
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
}

impl Failure {
    pub fn usage(message: impl Into<String>) -> Self {
        Self { exit: Exit::Usage, message: message.into() }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self { exit: Exit::CouldNotAsk, message: format!("{error:#}") }
    }
}

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn result(self, json: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string_pretty(json)? + "\n" } else { text() };
        match io::stdout().write_all(text.as_bytes()) {
            // The reader has seen enough, as `head` does.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write the result"),
        }
    }

    /// Shows what would happen and asks whether it should.
    pub fn confirm(self, details: &str, question: &str) -> Result<(), Failure> {
        if self.json {
            to_stderr(details);
        } else {
            self.result(&(), || details.to_owned())?;
        }
        to_stderr(&format!("\n{} [y/N] ", printable(question)));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).context("cannot read the answer")?;
        if matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            return Ok(());
        }
        if answer.is_empty() {
            to_stderr("\n");
        }
        Err(Failure::usage("not confirmed, so nothing was changed: answer y, or give --yes"))
    }
}

/// One line on standard error.
pub fn note(line: &str) {
    to_stderr(&(printable(line) + "\n"));
}

fn to_stderr(text: &str) {
    // Losing the terminal is no reason to lose the exit code.
    let _ = io::stderr().write_all(text.as_bytes());
}
