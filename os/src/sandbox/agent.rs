//! An agent, as its bridge sees it.

use std::io;
use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use super::{Ending, Job, SANDBOX_ARG};
use crate::spawner::own_binary;
use crate::{PipeReader, PipeWriter};

pub struct RunningAgent {
    supervisor: Child,
    pub stdout: PipeReader,
}

impl RunningAgent {
    /// Also returns its stdin. Dropping that ends it, with all that it has started.
    pub async fn start(job: &Job) -> io::Result<(Self, PipeWriter)> {
        let (stdout, its_end) = io::pipe()?;
        let mut supervisor = Command::new(own_binary()?)
            .arg(SANDBOX_ARG)
            .env_clear()
            // The supervisor must survive the killing of the caller's group, to clean up after it.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(its_end)
            .spawn()?;
        let mut stdin =
            supervisor.stdin.take().ok_or_else(|| io::Error::other("the agent has no pipe"))?;
        stdin.write_all(&job.message()?).await?;
        Ok((Self { supervisor, stdout: PipeReader::new(stdout.into())? }, stdin))
    }

    /// Waits until none of its processes is left. Cancel safe.
    pub async fn ended(&mut self) -> io::Result<Ending> {
        self.supervisor.wait().await.map(Ending::of_supervisor)
    }
}
