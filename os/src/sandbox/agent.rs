//! An agent, as its bridge sees it.

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::process::Child;

use super::{Ending, Job, supervisor};
use crate::PipeReader;

pub struct RunningAgent {
    supervisor: Child,
    pub stdout: PipeReader,
}

impl RunningAgent {
    /// Also returns its stdin. Dropping that ends it, with all that it has started.
    pub async fn start(job: &Job) -> io::Result<(Self, UnixStream)> {
        // Not a pipe, which the agent could open again through `/proc`, and so keep from ever closing.
        let (mut stdin, its_stdin) = UnixStream::pair()?;
        let its_stdin = its_stdin.into_std()?;
        its_stdin.set_nonblocking(false)?;
        let (stdout, its_end) = io::pipe()?;
        let supervisor =
            supervisor::command()?.stdin(OwnedFd::from(its_stdin)).stdout(its_end).spawn()?;
        stdin.write_all(&job.message()?).await?;
        Ok((Self { supervisor, stdout: PipeReader::new(stdout.into())? }, stdin))
    }

    /// Waits until none of its processes is left. Cancel safe.
    pub async fn ended(&mut self) -> io::Result<Ending> {
        self.supervisor.wait().await.map(Ending::of_supervisor)
    }
}
