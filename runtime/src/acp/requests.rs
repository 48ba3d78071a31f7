//! A turn's questions to its client, and the client's ways to direct the turn.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jangate_protocol::content::Content;
use jangate_protocol::event::{Event, PermissionRequest, ToolRequest};
use jangate_protocol::rpc::{Decision, ToolRespondParams};
use tokio::sync::{oneshot, watch};

use crate::agent::{NotPending, SteerError, TurnControl};
use crate::sink::Sink;
use crate::tools::{Approval, ClientCall, ToolOutput};

/// For the agent to end a turn that is cancelled. It is within the default `pool.interrupt_grace`.
pub(super) const CANCEL_GRACE: Duration = Duration::from_secs(5);
/// The same once the client has gone, when this process itself has little time left.
const LEAVING_GRACE: Duration = Duration::from_secs(2);

/// An error is what the model is to be told.
type Verdict = Result<(), ToolOutput>;

pub(super) struct Requests {
    open: Mutex<Open>,
    issued_ids: Arc<AtomicU64>,
    /// Set once the turn is to stop, to how long the agent has for that.
    pub(super) stop: watch::Sender<Option<Duration>>,
}

#[derive(Default)]
struct Open {
    /// Each with its id, and the grant that `allow_always` would make.
    prompts: Vec<(String, String, oneshot::Sender<Verdict>)>,
    calls: Vec<(String, oneshot::Sender<ToolOutput>)>,
    /// The agent is never told "always", since it would keep that beyond this turn.
    grants: HashSet<String>,
}

impl Requests {
    pub(super) fn new(issued_ids: Arc<AtomicU64>) -> Arc<Self> {
        Arc::new(Self { open: Mutex::default(), issued_ids, stop: watch::Sender::new(None) })
    }

    fn open(&self) -> MutexGuard<'_, Open> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn new_id(&self, prefix: &str) -> String {
        format!("{prefix}-{}", self.issued_ids.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub(super) async fn approve(
        &self,
        call_id: &str,
        Approval { prompt, grant }: Approval,
        events: &Sink,
    ) -> Verdict {
        if self.open().grants.contains(&grant) {
            return Ok(());
        }
        let (request_id, (answer, verdict)) = (self.new_id("perm"), oneshot::channel());
        self.open().prompts.push((request_id.clone(), grant, answer));
        let prompt = PermissionRequest { request_id, tool_call_id: Some(call_id.into()), ..prompt };
        events.emit(Event::PermissionRequest(prompt)).await;
        verdict.await.unwrap_or_else(|_| Err(ToolOutput::cancelled()))
    }

    pub(super) async fn call(
        &self,
        call_id: &str,
        ClientCall { tool_name, args }: ClientCall,
        events: &Sink,
    ) -> ToolOutput {
        let (request_id, (answer, output)) = (self.new_id("host"), oneshot::channel());
        self.open().calls.push((request_id.clone(), answer));
        let (tool_call_id, run_id, idempotency_key) = (Some(call_id.into()), None, None);
        let request =
            ToolRequest { request_id, tool_name, args, run_id, tool_call_id, idempotency_key };
        events.emit(Event::ToolRequest(request)).await;
        output.await.unwrap_or_else(|_| ToolOutput::cancelled())
    }

    /// Takes no more answers, and returns the ids of the calls that had none.
    pub(super) fn withdraw_all(&self) -> Vec<String> {
        std::mem::take(&mut *self.open()).calls.into_iter().map(|(id, _)| id).collect()
    }

    /// The same, for only the requests whose answer nobody waits for.
    pub(super) fn withdraw_abandoned(&self) -> Vec<String> {
        let Open { prompts, calls, .. } = &mut *self.open();
        prompts.retain(|it| !it.2.is_closed());
        calls.extract_if(.., |it| it.1.is_closed()).map(|(id, _)| id).collect()
    }

    fn end_call(&self, request_id: &str, output: ToolOutput) -> Result<(), NotPending> {
        let calls = &mut self.open().calls;
        let index = calls
            .iter()
            .position(|it| it.0 == request_id)
            .ok_or_else(|| NotPending(request_id.into()))?;
        let _ = calls.remove(index).1.send(output);
        Ok(())
    }

    fn stop_within(&self, grace: Duration) {
        self.stop.send_modify(|it| _ = it.get_or_insert(grace));
    }
}

impl TurnControl for Arc<Requests> {
    fn steer(&self, _: Content) -> Result<(), SteerError> {
        Err(SteerError::Unsupported)
    }

    fn decide(
        &self,
        request_id: &str,
        decision: Decision,
        reason: Option<&str>,
    ) -> Result<(), NotPending> {
        let Open { prompts, grants, .. } = &mut *self.open();
        let index = prompts
            .iter()
            .position(|it| it.0 == request_id)
            .ok_or_else(|| NotPending(request_id.into()))?;
        let (_, grant, answer) = prompts.remove(index);
        grants.extend((decision == Decision::AllowAlways).then_some(grant));
        let _ = answer.send(if decision == Decision::Deny {
            Err(ToolOutput::denied(reason))
        } else {
            Ok(())
        });
        Ok(())
    }

    fn answer_call(&self, answer: ToolRespondParams) -> Result<(), NotPending> {
        self.end_call(&answer.request_id.clone(), answer.into())
    }

    fn cancel_call(&self, request_id: &str) -> Result<(), NotPending> {
        self.end_call(request_id, ToolOutput::cancelled())
    }

    fn answer_checkpoint(&self, sequence: u64, _: bool) -> Result<(), NotPending> {
        Err(NotPending(format!("checkpoint {sequence}")))
    }

    fn interrupt(&self) {
        self.stop_within(CANCEL_GRACE);
    }

    fn abandon(&self) {
        self.stop_within(LEAVING_GRACE);
    }
}
