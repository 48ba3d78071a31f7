//! The `shell` tool.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jangate_config::AgentSettings;
use jangate_os::{Ending, Job, JobKind, Mechanism, RunningShell};
use jangate_protocol::event::Event;
use jangate_protocol::threads::CallStatus;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::Project;
use crate::sandbox;
use crate::tools::approval::Target;
use crate::tools::resources::Environment;
use crate::tools::{
    Change, Context, Definition, Effects, MAX_OUTPUT_BYTES, Outcome, Plan, Reach, Tool, ToolError,
    ToolOutput,
};

/// The wait for a command to end is bounded, because no signal ends a process stuck in the kernel.
const END_TIMEOUT: Duration = Duration::from_secs(5);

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
        let mut description = "Run a shell command in the project. It has no input, and background processes end with it.".to_owned();
        if matches!(self.project.mechanism, Some(Mechanism::Bubblewrap(_))) {
            description += " So do files in /tmp; those in $TMPDIR last for the session.";
        }
        Definition::new(
            "shell",
            &description,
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
        let unstarted = |it| ToolError::io("the shell cannot be started", it);
        let job = self.job(command).map_err(unstarted)?;
        let mut shell = RunningShell::start(&job).await.map_err(unstarted)?;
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
        let failure = match (timeout(END_TIMEOUT, shell.end()).await, job.confinement) {
            _ if timed_out => {
                format!("the command was stopped after {}", humantime::format_duration(limit))
            }
            (Ok(Ok(Ending::Exited(0))), _) => {
                return Ok(ToolOutput::text(output.into_text()).into());
            }
            (Ok(Ok(Ending::Exited(code))), _) => format!("the command exited with code {code}"),
            (Ok(Ok(Ending::Passed(limit))), Some(confinement)) => {
                format!("the command failed: {}", confinement.limits.explain(limit))
            }
            _ => "the command's end could not be awaited".into(),
        };
        let text = format!("{failure}\n{}", output.into_text());
        Ok(ToolOutput::failure(CallStatus::Error, text).into())
    }

    fn job(&self, command: String) -> io::Result<Job> {
        let Self { program, project, settings, environment } = self;
        let (mut env, mut confinement) = (environment.to_vec(), None);
        if let Some(mechanism) = project.mechanism.clone() {
            let scratch = project.scratch()?;
            env.push(("TMPDIR".into(), scratch.into()));
            let disk = project.disk.clone();
            confinement = Some(sandbox::confinement(settings, mechanism, scratch.into(), disk));
        }
        let (program, folder) = (program.clone(), project.root.clone());
        let args = vec!["-c".into(), command.into()];
        Ok(Job { kind: JobKind::Shell, program, args, env, folder, confinement })
    }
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
