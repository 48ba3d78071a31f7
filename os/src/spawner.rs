//! The one thread that starts children.
//!
//! Linux sends the parent-death signal when the spawning *thread* ends, so children cannot be
//! started from a pool whose threads retire. This thread also keeps spawns off the relay threads.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;

use tokio::process::{ChildStderr, Command};
use tokio::sync::{mpsc, oneshot};

use crate::launcher::launcher_args;
use crate::{PipeReader, PipeWriter, Process};

const QUEUED_LAUNCHES: usize = 64;

#[derive(Debug, Clone)]
pub struct Launch {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    /// The child's whole environment.
    pub env: Vec<(OsString, OsString)>,
}

#[derive(Debug)]
pub struct Spawned {
    pub process: Process,
    pub stdin: PipeWriter,
    pub stdout: PipeReader,
    pub stderr: ChildStderr,
}

type Job = (Launch, oneshot::Sender<io::Result<Spawned>>);

/// Children are killed when the last clone of their spawner is dropped.
#[derive(Debug, Clone)]
pub struct Spawner {
    jobs: mpsc::Sender<Job>,
    own_binary: PathBuf,
}

impl Spawner {
    /// Starts the thread. The running binary must hand [`crate::LAUNCHER_ARG`] to
    /// [`crate::run_launcher`], and the caller must be inside a tokio runtime.
    pub fn start() -> io::Result<Self> {
        let (jobs, mut queue) = mpsc::channel::<Job>(QUEUED_LAUNCHES);
        let runtime = tokio::runtime::Handle::current();
        let own_binary = own_binary()?;
        let launcher = own_binary.clone();
        std::thread::Builder::new().name("spawner".into()).spawn(move || {
            while let Some((launch, reply)) = queue.blocking_recv() {
                let _runtime = runtime.enter();
                // If the caller has stopped waiting, dropping the child kills it.
                let _ = reply.send(spawn(Command::new(&launcher), launch));
            }
        })?;
        Ok(Self { jobs, own_binary })
    }

    /// A path that runs this very binary, for use as a [`Launch::program`].
    pub fn own_binary(&self) -> PathBuf {
        self.own_binary.clone()
    }

    pub async fn spawn(&self, launch: Launch) -> io::Result<Spawned> {
        let stopped = || io::Error::other("the spawner thread has stopped");
        let (reply, spawned) = oneshot::channel();
        self.jobs.send((launch, reply)).await.map_err(|_| stopped())?;
        spawned.await.map_err(|_| stopped())?
    }
}

fn spawn(mut launcher: Command, launch: Launch) -> io::Result<Spawned> {
    let mut child = launcher
        .args(launcher_args())
        .arg(launch.program)
        .args(launch.args)
        .env_clear()
        .envs(launch.env)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(io::Error::other("the child has no pipes"));
    };
    Ok(Spawned {
        process: Process::new(child)?,
        stdin,
        stdout: PipeReader::new(stdout.into_owned_fd()?)?,
        stderr,
    })
}

/// Prefers `/proc/self/exe`, which still works after an upgrade has replaced the file on disk.
pub(crate) fn own_binary() -> io::Result<PathBuf> {
    let link = PathBuf::from("/proc/self/exe");
    if link.exists() { Ok(link) } else { std::env::current_exe() }
}
