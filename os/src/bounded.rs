//! Runs work in a separate process with limits on CPU and memory, for input that could make it costly.

use std::io;
use std::process::Stdio;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::spawner::own_binary;

/// Runs this binary with `arg` and `input`, and returns what it prints, or `None` if it failed or
/// was killed. Dropping the future kills it.
pub async fn run_bounded(arg: &str, input: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let mut worker = Command::new(own_binary()?)
        .arg(arg)
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    if let Some(mut stdin) = worker.stdin.take() {
        // A failed write means that the worker has exited, which its status shows below.
        let _ = stdin.write_all(input).await;
    }
    let output = worker.wait_with_output().await?;
    Ok(output.status.success().then_some(output.stdout))
}

/// The process that [`run_bounded`] starts calls this. It dies if it passes either limit.
pub fn bound_this_process(cpu_seconds: u64, memory_bytes: u64) -> io::Result<()> {
    let limits =
        [(Resource::Core, 0), (Resource::Cpu, cpu_seconds), (Resource::Data, memory_bytes)];
    for (resource, limit) in limits {
        let limit = Some(getrlimit(resource).maximum.map_or(limit, |most| most.min(limit)));
        setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    Ok(())
}
