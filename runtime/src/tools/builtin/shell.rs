//! `shell`.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jangate_os::{Confinement, RunningShell, ShellCommand};
use jangate_protocol::event::Event;
use tokio::time::timeout;

use crate::sink::Sink;
use crate::tools::{Consent, MAX_OUTPUT_BYTES, ToolOutput, Toolbox, basic_environment};

/// A process can be stuck in the kernel, past any signal.
const END_TIMEOUT: Duration = Duration::from_secs(5);
/// Files that may hold the operator's credentials, each with the variable that makes its program
/// do without. Otherwise a file that exists and cannot be read stops the program.
const SYSTEM_SETTINGS: [(&str, &str, &str); 2] = [
    ("/etc/gitconfig", "GIT_CONFIG_NOSYSTEM", "1"),
    ("/etc/gitattributes", "GIT_ATTR_NOSYSTEM", "1"),
];

/// A program's name says nothing of what it will do, so a grant covers the whole command only.
pub(super) fn consent(command: &str) -> Consent {
    let mut consent =
        Consent::new("shell", "exec", "exec", format!("exec {command}"), "exactly this command");
    consent.prompt.command = Some(command.into());
    consent
}

pub(super) async fn run(
    command: String,
    id: &str,
    tools: &Toolbox,
    events: &Sink,
) -> Result<ToolOutput, String> {
    let mut shell =
        start(command, tools).map_err(|error| format!("the shell cannot be started: {error}"))?;
    let limit = tools.settings.shell_timeout;
    let mut output = Output::default();
    let follow = async {
        while let Some(chunk) = shell.read().await {
            if let Some(delta) = output.add(&chunk) {
                events.emit(Event::ToolOutputDelta { id: id.into(), delta }).await;
            }
        }
    };
    let is_late = timeout(limit, follow).await.is_err();
    let verdict = match timeout(END_TIMEOUT, shell.end()).await {
        _ if is_late => {
            format!("the command was stopped after {}", humantime::format_duration(limit))
        }
        Ok(Ok(0)) => return Ok(Ok(output.into_text()).into()),
        Ok(Ok(code)) => format!("the command exited with code {code}"),
        _ => "the command's end could not be awaited".into(),
    };
    Err(format!("{verdict}\n{}", output.into_text()))
}

fn start(command: String, tools: &Toolbox) -> io::Result<RunningShell> {
    let Toolbox { project, settings, .. } = tools;
    let mut env: Vec<(OsString, OsString)> = basic_environment().collect();
    let mut confinement = None;
    if project.is_confined {
        let scratch = project.scratch()?;
        env.extend(["HOME", "TMPDIR"].map(|name| (name.into(), scratch.into())));
        env.push(("PATH".into(), confined_search_path(&settings.readable)));
        env.extend(confined_settings(&settings.readable));
        confinement = Some(Confinement {
            scratch: scratch.into(),
            network: settings.network,
            readable: settings.readable.clone(),
        });
    }
    let shell = jangate_os::find_shell().ok_or(io::ErrorKind::NotFound)?;
    ShellCommand { shell, command: command.into(), project: project.root.clone(), confinement }
        .start(env)
}

/// What everyday tools have to be told, to work with so few rights.
fn confined_settings(granted: &[PathBuf]) -> impl Iterator<Item = (OsString, OsString)> {
    let is_withheld = |file: &str| !granted.iter().any(|it| Path::new(file).starts_with(it));
    let withheld = SYSTEM_SETTINGS.into_iter().filter(move |(file, ..)| is_withheld(file));
    // Under a gateway that runs as root, tar would try to give files away, and fail.
    let settings =
        withheld.map(|(_, name, value)| (name, value)).chain([("TAR_OPTIONS", "--no-same-owner")]);
    settings.map(|(name, value)| (name.into(), value.into()))
}

/// A shell takes the first program that it finds, even one that it is not allowed to run.
fn confined_search_path(granted: &[PathBuf]) -> OsString {
    let readable: Vec<PathBuf> =
        jangate_os::system_paths().chain(granted.iter().cloned()).collect();
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let usable = std::env::split_paths(&inherited)
        .filter(|folder| readable.iter().any(|it| folder.starts_with(it)));
    std::env::join_paths(usable.chain(["/usr/bin".into(), "/bin".into()])).unwrap_or_default()
}

/// The start and the end of what a command prints.
#[derive(Default)]
struct Output {
    head: Vec<u8>,
    /// How much of `head` the client has been sent.
    streamed: usize,
    tail: VecDeque<u8>,
    left_out: usize,
}

impl Output {
    /// Returns the text to stream, which ends with the head.
    fn add(&mut self, chunk: &[u8]) -> Option<String> {
        const HALF: usize = MAX_OUTPUT_BYTES / 2;
        let (for_head, for_tail) = chunk.split_at(chunk.len().min(HALF - self.head.len()));
        self.head.extend(for_head);
        self.tail.extend(for_tail);
        self.left_out += self.tail.drain(..self.tail.len().saturating_sub(HALF)).len();

        // A character may be split between two reads.
        let fresh = &self.head[self.streamed..];
        let unfinished = fresh.utf8_chunks().last().map_or(0, |last| last.invalid().len());
        let whole = &fresh[..fresh.len() - unfinished];
        self.streamed += whole.len();
        (!whole.is_empty()).then(|| String::from_utf8_lossy(whole).into_owned())
    }

    fn into_text(mut self) -> String {
        if self.left_out > 0 {
            self.head.extend(format!("\n({} bytes are left out)\n", self.left_out).bytes());
        }
        self.head.extend(self.tail);
        if self.head.is_empty() {
            "(no output)".into()
        } else {
            String::from_utf8_lossy(&self.head).into_owned()
        }
    }
}
