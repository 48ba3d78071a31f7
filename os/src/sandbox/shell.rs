//! A shell command, as its caller sees it.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin};

use super::{Ending, Job, supervisor};
use crate::{PipeReader, find_program};

/// The system's own shell, which a confined command is sure to be able to run.
pub fn find_shell() -> Option<PathBuf> {
    ["/bin/bash", "/usr/bin/bash", "/bin/sh"].into_iter().find_map(|it| find_program(Path::new(it)))
}

/// Dropping it ends the command.
pub struct RunningShell {
    supervisor: Child,
    /// Closing it tells the supervisor to kill the command.
    supervisor_stdin: Option<ChildStdin>,
    output: Option<PipeReader>,
}

impl RunningShell {
    /// The running binary must hand [`super::SANDBOX_ARG`] to [`super::run_sandbox_step`].
    pub async fn start(job: &Job) -> io::Result<Self> {
        let (output, its_end) = io::pipe()?;
        let mut supervisor = supervisor::command()?
            .stdin(Stdio::piped())
            .stdout(its_end.try_clone()?)
            .stderr(its_end)
            .spawn()?;
        let mut stdin =
            supervisor.stdin.take().ok_or_else(|| io::Error::other("the shell has no pipe"))?;
        stdin.write_all(&job.message()?).await?;
        Ok(Self {
            supervisor,
            supervisor_stdin: Some(stdin),
            output: Some(PipeReader::new(output.into())?),
        })
    }

    /// The next piece of stdout and stderr, or `None` once the command is over. Cancel safe.
    pub async fn read(&mut self) -> Option<Bytes> {
        let output = self.output.as_mut()?;
        let chunk = tokio::select! {
            biased;
            // An unconfined daemon can hold the pipe open for ever.
            _ = self.supervisor.wait() => self.output.take()?.take_leftovers(),
            chunk = std::future::poll_fn(|cx| output.poll_chunk(cx)) => chunk.ok()?,
        };
        Some(chunk).filter(|chunk| !chunk.is_empty())
    }

    /// Ends what is left of the command.
    pub async fn end(mut self) -> io::Result<Ending> {
        self.supervisor_stdin = None;
        self.supervisor.wait().await.map(Ending::of_supervisor)
    }
}
