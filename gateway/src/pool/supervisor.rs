//! One child's whole life: home, spawn, probe, watch, end, and clean-up.

use std::future::poll_fn;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use jangate_broker::{Broker, Credential};
use jangate_lease::frame::ChildFrame;
use jangate_os::{Ending, Job, Process, Spawned, Spawner};
use jangate_protocol::gateway::{ErrorKind, RESERVED_ID_PREFIX, Refusal, method};
use jangate_protocol::jsonrpc;
use jangate_protocol::lines::{Line, LineSplitter};
use jangate_protocol::rpc::{Capabilities, Empty};
use tokio::io::AsyncWriteExt;
use tokio::process::ChildStderr;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, error};

use super::capacity::Slot;
use super::child::{Child, Stdout};
use super::manager::Message;
use super::spec::ChildSpec;
use super::{Homes, PooledProfile, homes};
use crate::current_config::CurrentConfig;
use crate::tasks;
use crate::telemetry::ChildLog;

const MAX_STDERR_LINE_BYTES: usize = 16 * 1024;
/// A process that has left the group can hold stderr open for ever.
const LAST_STDERR_WAIT: Duration = Duration::from_millis(100);

/// What all supervisors use.
pub(super) struct Shared {
    pub(super) homes: Arc<Homes>,
    pub(super) broker: Arc<Broker>,
    pub(super) spawner: Spawner,
    pub(super) config: CurrentConfig,
    pub(super) manager: mpsc::Sender<Message>,
    pub(super) room_changes: watch::Sender<()>,
}

pub(super) struct Supervisor {
    pub(super) shared: Arc<Shared>,
    pub(super) profile: Arc<PooledProfile>,
    pub(super) number: u64,
    pub(super) credential: Credential,
    /// Ends a child that is still starting, at a reload or a drain. A warm child ignores it.
    pub(super) unwanted: CancellationToken,
}

impl Supervisor {
    /// Sends the manager exactly one of `Started` and `FailedToStart`, and later `Reaped`.
    pub(super) async fn run(self) {
        let (homes, profile) = (self.shared.homes.clone(), self.profile.clone());
        let (number, broker) = (self.number, self.credential.access().clone());
        let created =
            spawn_blocking(move || homes.create(number, &profile.spec.child_config(&broker))).await;
        let slot = match created.unwrap_or_else(|stopped| Err(stopped.into())) {
            Ok(home) => self.run_in(home).await,
            Err(cause) => self.report_failure(&cause.to_string()).await,
        };
        self.tell(Message::Reaped { number }).await;
        if let Some(slot) = slot {
            drop(slot);
            self.shared.room_changes.send_replace(());
        }
    }

    async fn tell(&self, message: Message) {
        let _ = Box::pin(self.shared.manager.send(message)).await;
    }

    async fn run_in(&self, home: PathBuf) -> Option<Slot> {
        let spawner = &self.shared.spawner;
        let slot = match spawner
            .spawn(self.profile.spec.launch(&home, spawner, self.credential.access()))
            .await
        {
            Ok(spawned) => self.supervise(&home, spawned).await,
            Err(cause) => self.report_failure(&cause.to_string()).await,
        };
        let _ = spawn_blocking(move || homes::remove(&home)).await;
        slot
    }

    /// Returns no slot, since a child that failed to start was never leased.
    async fn report_failure(&self, cause: &str) -> Option<Slot> {
        if !self.unwanted.is_cancelled() {
            error!(profile = self.profile.profile().name, cause, "the runtime did not start");
        }
        self.tell(Message::FailedToStart { number: self.number }).await;
        None
    }

    /// Returns once the child's whole process group has ended, with the slot that its lease held.
    /// The steps at the start and the end are boxed, so that they take no memory while the child runs.
    async fn supervise(&self, home: &Path, spawned: Spawned) -> Option<Slot> {
        let Spawned { mut process, stdin, stdout, stderr } = spawned;
        let (pid, spec) = (process.id(), &self.profile.spec);
        let log = |stream| {
            let credential = self.credential.access().credential.clone();
            ChildLog::new(pid, stream, credential, spec.profile.clone(), self.shared.config.clone())
        };
        let mut logging = tasks::spawn(log_stderr(stderr, log("stderr")));
        let (report_exit, exited) = oneshot::channel();
        let (release, released) = oneshot::channel();
        let mut child = Box::new(Child {
            pid,
            capabilities: Capabilities::default(),
            is_sandboxed: spec.profile.sandboxes_command,
            credential: self.credential.clone(),
            stdin: Some(stdin),
            stdout: Stdout::new(stdout, spec.max_line, log("stdout")),
            number: self.number,
            home: home.into(),
            exited,
            release: Some(release),
            slot: None,
        });

        let mut released = released.fuse();
        let mut slot = None;
        match Box::pin(self.warm_up(&mut child, &mut process)).await {
            Ok(()) => {
                debug!(pid, "a child is warm");
                self.tell(Message::Started(child)).await;
                let grace_is_over = async {
                    slot = (&mut released).await.ok().flatten();
                    sleep(spec.pool.exit_grace).await;
                };
                tokio::select! {
                    status = process.exited() => {
                        let _ = report_exit.send(status.as_ref().ok().and_then(|it| passed_limit(*it, spec)));
                        log_exit(pid, status);
                    }
                    () = grace_is_over => debug!(pid, "a child outlived its stdin"),
                }
            }
            Err(cause) => {
                drop(child);
                slot = self.report_failure(&cause).await;
            }
        }
        Box::pin(process.end_group(spec.pool.exit_grace)).await;
        if timeout(LAST_STDERR_WAIT, &mut logging).await.is_err() {
            logging.abort();
        }
        slot.or(released.now_or_never().and_then(Result::ok).flatten())
    }

    async fn warm_up(&self, child: &mut Child, process: &mut Process) -> Result<(), String> {
        if child.is_sandboxed {
            return Ok(());
        }
        let answered = probe(child, &self.profile.spec).then(|answered| async move {
            // A child that closed its pipes is probably exiting, and its status is a better cause.
            if !answered {
                sleep(LAST_STDERR_WAIT).await;
            }
            answered
        });
        tokio::select! {
            answered = timeout(self.profile.spec.pool.start_timeout, answered) => match answered {
                Ok(true) => Ok(()),
                Ok(false) => Err("it closed its stdin or stdout".into()),
                Err(_) => Err("it answered no request within pool.start_timeout".into()),
            },
            status = process.exited() => Err(match status {
                Ok(status) => format!("it ended with {status}"),
                Err(error) => error.to_string(),
            }),
            () = self.unwanted.cancelled() => Err("it is no longer needed".into()),
        }
    }
}

/// Why a sandboxed command was stopped, if it passed a limit.
fn passed_limit(status: ExitStatus, spec: &ChildSpec) -> Option<String> {
    match (Ending::of_supervisor(status), &spec.sandbox) {
        (Ending::Passed(limit), Some(sandbox)) if spec.profile.sandboxes_command => {
            Some(format!("the runtime was stopped: {}", sandbox.limits().explain(limit)))
        }
        _ => None,
    }
}

/// Gives a waiting supervisor its job, and waits until the command answers.
pub(super) async fn start_in_sandbox(
    child: &mut Child,
    job: &Job,
    spec: &ChildSpec,
) -> Result<(), Refusal> {
    let starting = async {
        let sent = match (&mut child.stdin, job.message()) {
            (Some(stdin), Ok(message)) => stdin.write_all(&message).await.is_ok(),
            _ => false,
        };
        if sent && probe(child, spec).await {
            return Ok(());
        }
        let passed = poll_fn(|cx| child.poll_exit(cx)).await;
        Err(passed.unwrap_or_else(|| {
            "the runtime exits at start; the gateway's log has the cause".into()
        }))
    };
    let late = |_| Err("the runtime answered no request within pool.start_timeout".into());
    timeout(spec.pool.start_timeout, starting).await.unwrap_or_else(late).map_err(
        |cause: String| {
            error!(profile = spec.profile.name, cause, "the runtime did not start");
            ErrorKind::RuntimeExited.because(cause)
        },
    )
}

/// Asks the child what it can do, which changes nothing in it. A runtime that does not know the
/// method answers with an error, which shows just as well that it is serving.
async fn probe(child: &mut Child, spec: &ChildSpec) -> bool {
    let id = format!("{RESERVED_ID_PREFIX}probe");
    let request = jsonrpc::request(id, method::CAPABILITIES, Empty {}) + "\n";
    let Some(stdin) = &mut child.stdin else { return false };
    if stdin.write_all(request.as_bytes()).await.is_err() {
        return false;
    }
    let mut answered = false;
    while !answered && let Some(mut chunk) = poll_fn(|cx| child.stdout.poll_chunk(cx)).await {
        while let Some(line) = child.stdout.lines.next(&mut chunk) {
            let Line::Complete(line) = line else { continue };
            match ChildFrame::classify(&line) {
                ChildFrame::Response(response) => {
                    child.capabilities = response.result().unwrap_or_default();
                    spec.announced.get_or_init(|| child.capabilities);
                    answered = true;
                }
                _ => child.stdout.log.line(&line),
            }
        }
    }
    answered
}

fn log_exit(pid: i32, status: io::Result<ExitStatus>) {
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
