//! The `shell` tool.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jangate_config::AgentSettings;
use jangate_os::{Confinement, RunningShell, ShellCommand};
use jangate_protocol::event::Event;
use jangate_protocol::threads::CallStatus;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::Project;
use crate::tools::approval::Target;
use crate::tools::resources::Environment;
use crate::tools::{
    Change, Context, Definition, Effects, MAX_OUTPUT_BYTES, Outcome, Plan, Reach, Tool, ToolError,
    ToolOutput,
};

/// The wait for a command to end is bounded, because no signal ends a process stuck in the kernel.
const END_TIMEOUT: Duration = Duration::from_secs(5);
/// Files that a confined command cannot read, since they may hold the operator's credentials.
/// Git would stop at that, so each comes with the variable and value that make git skip it.
const SYSTEM_SETTINGS: [(&str, &str, &str); 2] = [
    ("/etc/gitconfig", "GIT_CONFIG_NOSYSTEM", "1"),
    ("/etc/gitattributes", "GIT_ATTR_NOSYSTEM", "1"),
];

#[derive(Clone)]
pub(super) struct Shell {
    program: PathBuf,
    project: Arc<Project>,
    settings: Arc<AgentSettings>,
    environment: Environment,
}

#[derive(Deserialize)]
pub(super) struct Args {
    command: String,
}

impl Tool for Shell {
    type Args = Args;

    fn definition(&self) -> Definition {
        Definition::new(
            "shell",
            "Run a shell command in the project. It has no input, and background processes end with it.",
            json!({"command": {"type": "string", "minLength": 1}}),
            &["command"],
            Effects::new(Reach::Project, Change::Unknown),
        )
    }

    async fn plan(&self, Args { command }: Args) -> Result<Plan, ToolError> {
        let (shell, target) = (self.clone(), Target::Command(command.clone()));
        Ok(Plan::new(|context| shell.run(command, context)).with_target(target))
    }
}

impl Shell {
    /// `None` on a system with no shell, such as a minimal container.
    pub(super) fn new(
        project: &Arc<Project>,
        settings: &Arc<AgentSettings>,
        environment: &Environment,
    ) -> Option<Self> {
        Some(Self {
            program: jangate_os::find_shell()?,
            project: project.clone(),
            settings: settings.clone(),
            environment: environment.clone(),
        })
    }

    async fn run(self, command: String, context: Context) -> Result<Outcome, ToolError> {
        let mut shell =
            self.start(command).map_err(|it| ToolError::io("the shell cannot be started", it))?;
        let limit = self.settings.shell_timeout;
        let mut output = Output::default();
        let follow = async {
            while let Some(chunk) = shell.read().await {
                if let Some(delta) = output.add(&chunk) {
                    let id = context.call_id.clone();
                    context.events.emit(Event::ToolOutputDelta { id, delta }).await;
                }
            }
        };
        let timed_out = timeout(limit, follow).await.is_err();
        let failure = match timeout(END_TIMEOUT, shell.end()).await {
            _ if timed_out => {
                format!("the command was stopped after {}", humantime::format_duration(limit))
            }
            Ok(Ok(0)) => return Ok(ToolOutput::text(output.into_text()).into()),
            Ok(Ok(code)) => format!("the command exited with code {code}"),
            _ => "the command's end could not be awaited".into(),
        };
        let text = format!("{failure}\n{}", output.into_text());
        Ok(ToolOutput::failure(CallStatus::Error, text).into())
    }

    fn start(&self, command: String) -> io::Result<RunningShell> {
        let Self { program, project, settings, environment } = self;
        let mut env = environment.to_vec();
        let mut confinement = None;
        if project.is_confined {
            let scratch = project.scratch()?;
            env.extend(["HOME", "TMPDIR"].map(|name| (name.into(), scratch.into())));
            env.push(("PATH".into(), confined_search_path(environment, &settings.readable)));
            env.extend(confined_settings(&settings.readable));
            confinement = Some(Confinement {
                scratch: scratch.into(),
                network: settings.network,
                readable: settings.readable.clone(),
            });
        }
        let (shell, project) = (program.clone(), project.root.clone());
        ShellCommand { shell, command: command.into(), project, confinement }.start(env)
    }
}

/// Variables that let git and tar work in a confined shell.
fn confined_settings(granted: &[PathBuf]) -> impl Iterator<Item = (OsString, OsString)> {
    let is_withheld = |file: &str| !granted.iter().any(|it| Path::new(file).starts_with(it));
    let withheld = SYSTEM_SETTINGS.into_iter().filter(move |(file, ..)| is_withheld(file));
    // Under a gateway that runs as root, tar would try to change files' owners, and fail.
    let settings =
        withheld.map(|(_, name, value)| (name, value)).chain([("TAR_OPTIONS", "--no-same-owner")]);
    settings.map(|(name, value)| (name.into(), value.into()))
}

/// `PATH` without the folders that a confined shell cannot read. A shell tries only the first
/// program that it finds, even if it is not allowed to run that one.
fn confined_search_path(environment: &Environment, granted: &[PathBuf]) -> OsString {
    let readable: Vec<PathBuf> =
        jangate_os::system_paths().chain(granted.iter().cloned()).collect();
    let inherited = environment.iter().filter(|(name, _)| name == "PATH");
    let usable = inherited
        .flat_map(|(_, folders)| std::env::split_paths(folders))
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
    /// Returns the new text to stream to the client. Only `head` is streamed.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_output_keeps_both_ends_and_streams_only_whole_characters() {
        let mut output = Output::default();
        assert_eq!(output.add(b"a\xc3").as_deref(), Some("a"));
        assert_eq!(output.add(b"\xa9").as_deref(), Some("é"));
        output.add(&vec![b'x'; MAX_OUTPUT_BYTES]);
        assert_eq!(output.add(b"end"), None);
        let text = output.into_text();
        assert!(text.starts_with("aéx") && text.ends_with("xend"));
        assert!(text.contains("x\n(6 bytes are left out)\nx"));
    }
}
