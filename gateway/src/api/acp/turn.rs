//! One `session/prompt`: its run, and the questions that the run has for the editor.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use jangate_adapters::acp::{Input, Session, Step, TurnView, cancelled, withdrawal};
use jangate_adapters::run::{Record, Reply};
use jangate_config::Profile;
use jangate_protocol::excerpt;
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::{Decision, PermissionRespondParams};
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::outgoing::Sender;
use super::{Editor, failed};
use crate::leases::Reservation;
use crate::runs::{self, OnHangUp, Reader, RunError, RunRequest};

/// More of a question than a session without a thread remembers.
const MAX_REMEMBERED_BYTES: usize = 16 * 1024;

/// `None` if the user has cancelled the turn.
type Choice = Option<Decision>;

/// The permission requests that a connection has open, by their JSON-RPC ids.
#[derive(Default)]
pub(super) struct Questions {
    last_id: u64,
    open: HashMap<u64, oneshot::Sender<Choice>>,
}

impl Questions {
    fn ask(&mut self) -> (u64, oneshot::Receiver<Choice>) {
        let (sender, answer) = oneshot::channel();
        self.open.retain(|_, sender| !sender.is_closed());
        self.last_id += 1;
        self.open.insert(self.last_id, sender);
        (self.last_id, answer)
    }

    /// A second answer, or one to no question, does nothing.
    pub(super) fn answer(&mut self, id: Option<u64>, choice: Choice) {
        if let Some(sender) = id.and_then(|id| self.open.remove(&id)) {
            let _ = sender.send(choice);
        }
    }

    /// False if the editor has answered it.
    fn withdraw(&mut self, id: u64) -> bool {
        self.open.remove(&id).is_some()
    }
}

pub(super) struct TurnHandle {
    cancelling: CancellationToken,
    ended: CancellationToken,
}

impl TurnHandle {
    pub(super) fn cancel(&self) {
        self.cancelling.cancel();
    }

    pub(super) async fn ended(&self) {
        self.ended.cancelled().await;
    }
}

pub(super) struct Turn {
    editor: Arc<Editor>,
    sender: Sender,
    session: Session,
    /// Frames that go before the run's own.
    warning: Option<String>,
    /// Counts the prompt until its run has it.
    prompt_buffer: Option<Reservation>,
    cancelling: CancellationToken,
    /// The JSON-RPC id of each open request of the run.
    asked: HashMap<String, u64>,
    _ended: DropGuard,
}

/// Each gives its request's id, and the editor's choice unless the question was withdrawn.
type Answers = FuturesUnordered<BoxFuture<'static, (String, Option<Choice>)>>;

impl Editor {
    /// Takes the session's one turn, so that a cancel which follows at once finds it.
    pub(super) fn begin_turn(
        self: Arc<Self>,
        id: &str,
        bytes: usize,
        sender: Sender,
    ) -> Result<Turn, RpcError> {
        let identity = self.caller().identity;
        let mut buffer = self.routes.runs.reserve_buffer(&identity.owner);
        if !buffer.grow_to(bytes) {
            let why = "limits.total_buffer has no room for this prompt; try again shortly";
            return Err(failed(identity.attribute(ErrorKind::NoCapacity.because(why))));
        }
        let mut state = self.state();
        let open = state.session(id)?;
        if open.turn.as_ref().is_some_and(|turn| !turn.ended.is_cancelled()) {
            return Err(failed(RunError::ThreadIsBusy));
        }
        let (cancelling, ended) = (CancellationToken::new(), CancellationToken::new());
        open.turn = Some(TurnHandle { cancelling: cancelling.clone(), ended: ended.clone() });
        Ok(Turn {
            editor: self.clone(),
            sender,
            warning: open.session.take_warning(),
            session: open.session.clone(),
            prompt_buffer: Some(buffer),
            cancelling,
            asked: HashMap::new(),
            _ended: ended.drop_guard(),
        })
    }
}

fn context_window(profile: &Profile, model: Option<&str>) -> Option<u32> {
    let served = profile.providers.choose(model.or(profile.model.as_deref())?)?;
    profile.providers.settings_of(served.provider, served.model).context_window
}

impl Turn {
    /// After a cancel the answer is `cancelled` however the run ended, as ACP requires.
    pub(super) async fn run(mut self, input: Input) -> Result<Value, RpcError> {
        self.sender.send(self.warning.take().into_iter().collect()).await;
        let outcome = self.start_and_follow(input).await;
        let open: Vec<_> = self.asked.keys().cloned().collect();
        let withdrawals = open.iter().filter_map(|id| self.withdraw(id)).collect();
        self.sender.send(withdrawals).await;
        if self.cancelling.is_cancelled() { Ok(cancelled()) } else { outcome }
    }

    async fn start_and_follow(&mut self, input: Input) -> Result<Value, RpcError> {
        let (editor, session) = (self.editor.clone(), self.session.clone());
        let (caller, profile) = editor.judge()?;
        let window = context_window(&profile, session.model.as_deref());
        let question = (!session.is_saved).then(|| excerpt(input.words(), MAX_REMEMBERED_BYTES));

        let queue = editor.routes.quota.work_queue(&caller.identity.owner);
        let bytes = self.prompt_buffer.as_ref().map_or(0, Reservation::bytes);
        let (prompt, body) = queue.run(bytes, move || input.into_run(&session)).await?;
        let input = runs::Input::Prompt(prompt, body);
        let request = RunRequest { profile, input, key: None, on_hang_up: OnHangUp::StopRun };
        let reader = editor.routes.runs.start(&caller, request).await.map_err(failed)?;
        self.prompt_buffer = None;

        let view = TurnView::new(self.session.clone(), reader.run_id().into(), window);
        let (view, outcome) = self.follow(reader, view).await?;
        if let Some(question) = question
            && let Ok(open) = editor.state().session(&self.session.id)
        {
            let new = || editor.routes.runs.reserve_buffer(&caller.identity.owner);
            let kept = open.session.remember(&question, view.answer());
            open.recap_buffer.get_or_insert_with(new).set(kept);
        }
        outcome
    }

    /// An error drops the reader, which cancels the run: nobody else would answer its questions.
    async fn follow(
        &mut self,
        mut reader: Reader,
        mut view: TurnView,
    ) -> Result<(TurnView, Result<Value, RpcError>), RpcError> {
        let (editor, run_id) = (self.editor.clone(), reader.run_id().to_owned());
        let queue = editor.routes.quota.work_queue(&editor.caller().identity.owner);
        let (mut answers, mut has_cancelled) = (Answers::new(), false);
        loop {
            let records = tokio::select! {
                biased;
                () = self.cancelling.cancelled(), if !has_cancelled => {
                    has_cancelled = true;
                    let identity = editor.caller().identity;
                    editor.routes.runs.cancel(&identity, &run_id).await.map_err(failed)?;
                    continue;
                }
                Some((request_id, choice)) = answers.next() => {
                    match choice {
                        Some(Some(decision)) => decide(&editor, &run_id, request_id, decision).await?,
                        Some(None) => self.cancelling.cancel(),
                        None => {}
                    }
                    continue;
                }
                records = reader.next_batch() => records?,
            };
            let bytes = records.iter().map(Record::bytes).sum();
            let steps;
            (steps, view) = queue.run(bytes, move || (view.view(&records), view)).await;
            let (frames, outcome) = self.take_steps(steps, &mut answers);
            if let Some(outcome) = outcome {
                reader.close();
                self.sender.send(frames).await;
                return Ok((view, outcome));
            }
            self.sender.send(frames).await;
        }
    }

    /// Returns the frames to send, and the prompt's response if the run has ended.
    fn take_steps(
        &mut self,
        steps: Vec<Step>,
        answers: &mut Answers,
    ) -> (Vec<String>, Option<Result<Value, RpcError>>) {
        let (mut frames, mut outcome) = (Vec::new(), None);
        for step in steps {
            match step {
                Step::Send(frame) => frames.push(frame),
                Step::Ask(_) if self.cancelling.is_cancelled() => {}
                Step::Ask(question) => {
                    let (id, answer) = self.editor.state().questions.ask();
                    frames.push(question.frame(id));
                    let request_id = question.request_id;
                    self.asked.insert(request_id.clone(), id);
                    answers.push(answer.map(|choice| (request_id, choice.ok())).boxed());
                }
                Step::Settled(request_id) => frames.extend(self.withdraw(&request_id)),
                Step::End(response) => outcome = Some(response),
            }
        }
        (frames, outcome)
    }

    fn withdraw(&mut self, request_id: &str) -> Option<String> {
        let id = self.asked.remove(request_id)?;
        self.editor.state().questions.withdraw(id).then(|| withdrawal(id))
    }
}

async fn decide(
    editor: &Editor,
    run_id: &str,
    request_id: String,
    decision: Decision,
) -> Result<(), RpcError> {
    let reply = Reply::Permission(PermissionRespondParams { request_id, decision, reason: None });
    let identity = editor.caller().identity;
    match editor.routes.runs.answer(&identity, run_id, reply).await {
        // Another device answered first, or the run is ending.
        Ok(()) | Err(RunError::NotPending(_)) => Ok(()),
        Err(error) => Err(failed(error)),
    }
}
