//! One child's whole life: home, spawn, probe, watch, end, and clean-up.

use std::future::poll_fn;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use jangate_os::{Process, Spawned, Spawner};
use jangate_protocol::gateway::RESERVED_ID_PREFIX;
use jangate_protocol::jsonrpc;
use jangate_protocol::lines::{Line, LineSplitter};
use jangate_protocol::rpc::{Empty, method};
use tokio::io::AsyncWriteExt;
use tokio::process::ChildStderr;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, error};

use super::child::{Child, Stdout};
use super::keeper::Message;
use super::{Homes, Recipe, homes};
use crate::frame::ChildFrame;
use crate::telemetry::ChildLog;

const MAX_STDERR_LINE_BYTES: usize = 16 * 1024;
/// A process that has left the group can hold stderr open for ever.
const LAST_STDERR_WAIT: Duration = Duration::from_millis(100);

/// What starting a child takes.
pub(super) struct Nursery {
    pub(super) recipes: Vec<Recipe>,
    pub(super) homes: Arc<Homes>,
    pub(super) spawner: Spawner,
    pub(super) keeper: mpsc::Sender<Message>,
    pub(super) stopping: CancellationToken,
    pub(super) settings: jangate_config::Pool,
    pub(super) max_line: usize,
}

impl Nursery {
    /// Tells the keeper `Started`, and later `Gone`, exactly once each.
    pub(super) async fn raise(self: Arc<Self>, shelf: usize, number: u64) {
        let nursery = self.clone();
        let create =
            move || nursery.homes.create(number, &nursery.recipes[shelf].profile.child_config());
        let place = match spawn_blocking(create).await.unwrap_or_else(|it| Err(it.into())) {
            Ok(home) => self.run_in(home, shelf, number).await,
            Err(cause) => self.report_failure(shelf, &cause.to_string()).await,
        };
        let _ = self.keeper.send(Message::Gone { number }).await;
        drop(place);
    }

    async fn run_in(
        &self,
        home: PathBuf,
        shelf: usize,
        number: u64,
    ) -> Option<OwnedSemaphorePermit> {
        let place = match self.spawner.spawn(self.recipes[shelf].launch(&home, &self.spawner)).await
        {
            Ok(spawned) => self.supervise(shelf, number, &home, spawned).await,
            Err(cause) => self.report_failure(shelf, &cause.to_string()).await,
        };
        let _ = spawn_blocking(move || homes::remove(&home)).await;
        place
    }

    async fn report_failure<T>(&self, shelf: usize, cause: &str) -> Option<T> {
        if !self.stopping.is_cancelled() {
            error!(profile = self.recipes[shelf].profile.name, cause, "the runtime did not start");
        }
        let _ = self.keeper.send(Message::Started { shelf, child: None }).await;
        None
    }

    /// Returns once nothing is left of the child, with the place that its lease held.
    async fn supervise(
        &self,
        shelf: usize,
        number: u64,
        home: &Path,
        spawned: Spawned,
    ) -> Option<OwnedSemaphorePermit> {
        let Spawned { mut process, stdin, stdout, stderr } = spawned;
        let pid = process.id();
        let log = |stream| ChildLog::new(pid, stream, self.recipes[shelf].profile.clone());
        let mut logging = tokio::spawn(log_stderr(stderr, log("stderr")));
        let (report_exit, exited) = oneshot::channel();
        let (release, released) = oneshot::channel();
        let mut child = Box::new(Child {
            pid,
            stdin: Some(stdin),
            stdout: Stdout::new(stdout, self.max_line, log("stdout")),
            number,
            home: home.into(),
            exited,
            release: Some(release),
            place: None,
        });

        let mut released = released.fuse();
        let mut place = None;
        match Box::pin(self.warm_up(&mut child, &mut process)).await {
            Ok(()) => {
                debug!(pid, "a child is warm");
                let _ = self.keeper.send(Message::Started { shelf, child: Some(child) }).await;
                let grace_is_over = async {
                    place = (&mut released).await.ok().flatten();
                    sleep(self.settings.exit_grace).await;
                };
                tokio::select! {
                    status = process.exited() => {
                        log_exit(pid, status);
                        drop(report_exit);
                    }
                    () = grace_is_over => debug!(pid, "a child outlived its stdin"),
                }
            }
            Err(cause) => {
                drop(child);
                place = self.report_failure(shelf, &cause).await;
            }
        }
        process.end_group(self.settings.exit_grace).await;
        if timeout(LAST_STDERR_WAIT, &mut logging).await.is_err() {
            logging.abort();
        }
        place.or(released.now_or_never().and_then(Result::ok).flatten())
    }

    async fn warm_up(&self, child: &mut Child, process: &mut Process) -> Result<(), String> {
        let answered = probe(child).then(|answered| async move {
            // If its pipes have closed, its exit status is about to say more.
            if !answered {
                sleep(LAST_STDERR_WAIT).await;
            }
            answered
        });
        tokio::select! {
            answered = timeout(self.settings.start_timeout, answered) => match answered {
                Ok(true) => Ok(()),
                Ok(false) => Err("it closed its stdin or stdout".into()),
                Err(_) => Err("it answered no request within pool.start_timeout".into()),
            },
            status = process.exited() => Err(match status {
                Ok(status) => format!("it ended with {status}"),
                Err(error) => error.to_string(),
            }),
            () = self.stopping.cancelled() => Err("the gateway is shutting down".into()),
        }
    }
}

/// Sends a request that changes nothing. Before the handshake its answer is an error,
/// which shows just as well that the child is serving.
async fn probe(child: &mut Child) -> bool {
    let id = format!("{RESERVED_ID_PREFIX}probe");
    let request = jsonrpc::request(id, method::SESSION_LIST, Empty {}) + "\n";
    let Some(stdin) = &mut child.stdin else { return false };
    if stdin.write_all(request.as_bytes()).await.is_err() {
        return false;
    }
    let mut answered = false;
    while !answered && let Some(mut chunk) = poll_fn(|cx| child.stdout.poll_chunk(cx)).await {
        while let Some(line) = child.stdout.lines.next(&mut chunk) {
            let Line::Complete(line) = line else { continue };
            match ChildFrame::classify(&line) {
                ChildFrame::Response(_) => answered = true,
                _ => child.stdout.log.line(&line),
            }
        }
    }
    answered
}

fn log_exit(pid: i32, status: io::Result<std::process::ExitStatus>) {
    match status {
        Ok(status) if status.success() => debug!(pid, "a child exited"),
        Ok(status) => tracing::warn!(pid, %status, "a child failed"),
        Err(error) => error!(pid, %error, "cannot wait for a child"),
    }
}

async fn log_stderr(mut stderr: ChildStderr, mut log: ChildLog) {
    let mut lines = LineSplitter::new(MAX_STDERR_LINE_BYTES);
    while let Ok(mut chunk) = poll_fn(|cx| jangate_os::poll_chunk(&mut stderr, cx)).await
        && !chunk.is_empty()
    {
        while let Some(line) = lines.next(&mut chunk) {
            match line {
                Line::Complete(line) => log.line(&line),
                Line::TooLong => log.line(b"(a line too long to log)"),
            }
        }
    }
    log.line(&lines.finish().unwrap_or_default());
}
