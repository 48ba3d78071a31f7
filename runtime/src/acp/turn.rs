//! One turn: it gets the agent ready, sends the question, and carries messages both ways until the answer.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::v1::schema::{
    AGENT_METHOD_NAMES, CancelNotification, PermissionOption, PermissionOptionKind, PromptRequest,
    PromptResponse, RequestPermissionOutcome, RequestPermissionRequest, SelectedPermissionOutcome,
    SessionId, StopReason,
};
use futures_util::FutureExt;
use jangate_protocol::event::{CancelReason, Event, FunctionCall, ToolCall};
use jangate_protocol::rpc::FailureKind;
use jangate_protocol::threads::CallStatus;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep_until};

use super::agent::{AgentProcess, KnownSession};
use super::broker::Setback;
use super::connection::{Connection, Incoming, read_response};
use super::requests::{CANCEL_GRACE, Requests};
use super::session::BridgedSession;
use super::tool_server::{ServedCall, served_name};
use super::transcript::Transcript;
use super::{Fault, prompt};
use crate::agent::{Failure, Leftovers, Outcome, StartedTurn, TurnInput, TurnReport};
use crate::history::{AgentSessionRef, End, Entry};
use crate::sink::Sink;
use crate::store::Snapshots;
use crate::tools::{self, Call, Context, ToolOutput};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_OPEN_REQUESTS: usize = 64;
const LOST_SESSION: &str = "The agent could not reopen its own record of this thread, so it was told the earlier messages.";

pub(super) fn start(session: BridgedSession, input: TurnInput, question: Entry) -> StartedTurn {
    let TurnInput { thread_id, threads, mut history, max_steps, events, .. } = input;
    let limits = NonZeroU32::new(session.tools.settings.max_steps).into_iter().chain(max_steps);
    let max_steps = limits.min().map_or(0, NonZeroU32::get);
    let served = session.tools.specs().iter().map(|it| served_name(it).into()).collect();
    let saved_id = threads.map(|_| thread_id.clone());
    history.entries.push(question);
    let requests = Requests::new(session.shared.issued_ids.clone());
    let turn = Turn {
        transcript: Transcript::new(
            history,
            session.tools.project.name().into(),
            served,
            max_steps,
        ),
        snapshots: session.shared.home.as_deref().map(|home| Snapshots::in_home(home, saved_id)),
        requests: requests.clone(),
        waiting: JoinSet::new(),
        open_prompts: HashSet::new(),
        withdrawn_calls: Vec::new(),
        agent_session: None,
        cancelled: None,
        retries: 0,
        session,
        thread_id,
        max_steps,
        events,
    };
    (Box::new(requests), turn.run().boxed())
}

struct Turn {
    session: BridgedSession,
    thread_id: String,
    max_steps: u32,
    events: Sink,
    snapshots: Option<Snapshots>,
    transcript: Transcript,
    requests: Arc<Requests>,
    /// What waits for the client.
    waiting: JoinSet<Settled>,
    /// The ids of the agent's requests among those.
    open_prompts: HashSet<Value>,
    withdrawn_calls: Vec<String>,
    /// Set once the agent has been sent the question.
    agent_session: Option<SessionId>,
    /// Once it has been told to stop: by when, and how the turn then ends.
    cancelled: Option<(Instant, Outcome)>,
    /// The failed requests to the model that the client knows of.
    retries: u32,
}

enum Settled {
    Prompt {
        id: Value,
        options: Vec<PermissionOption>,
        call_id: String,
        verdict: Result<(), ToolOutput>,
    },
    Served {
        call_id: String,
        output: ToolOutput,
        reply: oneshot::Sender<ToolOutput>,
    },
}

impl Turn {
    async fn run(mut self) -> TurnReport {
        let (mut stop, mut slot) = (self.requests.stop.subscribe(), None);
        self.flush().await;
        let ready = tokio::select! {
            _ = stop.wait_for(Option::is_some) => None,
            ready = async {
                let slot = slot.insert(self.session.shared.agent.clone().lock_owned().await);
                // If the turn is stopped now, this is dropped, which ends an agent in an unknown state.
                let earlier = slot.take();
                self.prepare(earlier).await
            } => Some(ready),
        };
        let (mut agent, outcome) = match ready {
            None => (None, Ok(Outcome::Interrupted)),
            Some(Err(fault)) => (None, Err(fault)),
            Some(Ok((mut agent, prompt, calls))) => {
                let outcome = self.converse(&mut agent.connection, prompt, calls).await;
                (Some(agent), outcome)
            }
        };
        self.withdraw_requests();
        if let Some(agent) = agent.take_if(|_| outcome.as_ref().is_err_and(Fault::ends_process)) {
            agent.connection.close().await;
        }
        let outcome = self.judge(outcome).await;
        self.flush().await;

        let Self { session, thread_id, transcript, agent_session, withdrawn_calls, .. } = self;
        let reference = |id: &SessionId| AgentSessionRef {
            agent: session.acp.name.clone(),
            id: id.to_string(),
            thread_id,
        };
        let end = End {
            agent_session: agent_session.as_ref().map(reference).map(Box::new),
            ..outcome.end(&session.model)
        };
        let history = transcript.finish(end);
        if let (Some(mut agent), Some(mut slot), Some(id), Some(last)) =
            (agent, slot, agent_session, history.entries.last())
        {
            agent.keep_open(id, session.tools.project.name(), last.id.clone());
            *slot = Some(Ok(agent));
        }
        TurnReport {
            history,
            outcome,
            leftovers: Leftovers { calls: withdrawn_calls, steers: Vec::new() },
        }
    }

    /// The latest record of a session of this agent for this thread, and how many entries that session has.
    fn known_session(&self) -> Option<(KnownSession, usize)> {
        let history = &self.transcript.history;
        history.entries.iter().enumerate().rev().find_map(|(index, entry)| {
            let found = entry.end.as_ref()?.agent_session.as_ref()?;
            (found.agent == self.session.acp.name && found.thread_id == self.thread_id).then(|| {
                (
                    KnownSession { id: SessionId::new(&*found.id), last_entry: entry.id.clone() },
                    history.first + index + 1,
                )
            })
        })
    }

    async fn prepare(
        &mut self,
        earlier: Option<Result<AgentProcess, Fault>>,
    ) -> Result<(AgentProcess, PromptRequest, mpsc::Receiver<ServedCall>), Fault> {
        let (session, (known, known_entries)) = (&self.session, self.known_session().unzip());
        let (tools, mut agent) = (session.tools.specs(), earlier.transpose()?);
        if let Some(unfit) = agent.take_if(|it| !it.is_fit_for(session, &tools, known.as_ref())) {
            unfit.connection.close().await;
        }
        session.begin_at_broker(self.max_steps).await?;
        let mut agent = match agent {
            Some(agent) => agent,
            None => AgentProcess::start(session).await?,
        };
        let server = session.shared.tool_server.get().expect("an agent's start makes it");
        let calls = server.offer(&tools);
        let (id, is_known) = match agent.open_session(session, server, tools, known).await {
            Ok(opened) => opened,
            Err(fault) => return agent.connection.close().map(|()| Err(fault)).await,
        };
        let (history, takes) = (&self.transcript.history, &agent.capabilities.prompt_capabilities);
        let (blocks, is_cut) =
            prompt::blocks(history, known_entries.filter(|_| is_known).unwrap_or(0), takes);
        let notices = [
            (known_entries.is_some() && !is_known).then_some(LOST_SESSION),
            is_cut
                .then_some("The agent does not take this kind of attachment, so it was left out."),
        ];
        self.transcript
            .events
            .extend(notices.into_iter().flatten().map(|text| Event::Notice { text: text.into() }));
        Ok((agent, PromptRequest::new(id, blocks), calls))
    }

    async fn converse(
        &mut self,
        agent: &mut Connection,
        prompt: PromptRequest,
        mut calls: mpsc::Receiver<ServedCall>,
    ) -> Result<Outcome, Fault> {
        agent.send_request(&prompt)?;
        let id = prompt.session_id;
        self.agent_session = Some(id.clone());
        let (mut stop, mut silent_since) = (self.requests.stop.subscribe(), None);
        let mut checks = interval_at(Instant::now() + CHECK_INTERVAL, CHECK_INTERVAL);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.flush().await;
            let deadline = self.cancelled.as_ref().map(|(deadline, _)| *deadline);
            tokio::select! {
                biased;
                grace = async { stop.wait_for(Option::is_some).await.ok().and_then(|it| *it) }, if deadline.is_none() => {
                    self.cancel(agent, &id, grace.unwrap_or_default(), Outcome::Interrupted)?;
                }
                () = async { sleep_until(deadline.unwrap_or_else(Instant::now)).await }, if deadline.is_some() => return Err(Fault::IgnoredCancel),
                Some(Ok(settled)) = self.waiting.join_next() => self.settle(agent, settled)?,
                _ = checks.tick(), if deadline.is_none() => self.check(agent, &id, &mut silent_since).await?,
                message = agent.next() => {
                    silent_since = None;
                    match message? {
                        Incoming::Response(response) => {
                            self.cancel_prompts(agent)?;
                            return read_response(AGENT_METHOD_NAMES.session_prompt, response).map(outcome_of);
                        }
                        Incoming::Update(update) if update.session_id == id => self.transcript.update(update.update)?,
                        Incoming::Permission(request_id, request) if deadline.is_none() => self.ask(agent, request_id, *request).await?,
                        other => agent.dismiss(other)?,
                    }
                }
                Some(call) = calls.recv() => if deadline.is_none() { self.serve(call).await? },
            }
        }
    }

    async fn flush(&mut self) {
        for event in std::mem::take(&mut self.transcript.events) {
            self.events.emit(event).await;
        }
    }

    /// Stops an agent that is silent with nothing to wait for, or whose requests to the model keep failing.
    async fn check(
        &mut self,
        agent: &Connection,
        id: &SessionId,
        silent_since: &mut Option<Instant>,
    ) -> Result<(), Fault> {
        let Ok(report) = self.session.brokers_report().await else { return Ok(()) };
        if report.open > 0 || !self.waiting.is_empty() {
            *silent_since = None;
        } else if silent_since.get_or_insert_with(Instant::now).elapsed()
            >= self.session.acp.timeout
        {
            return Err(Fault::Silent(self.session.acp.timeout));
        }
        let Some(Setback { failure, tries, max_tries }) =
            self.session.setback(&report, self.max_steps)
        else {
            return Ok(());
        };
        if tries >= max_tries {
            self.cancel(agent, id, CANCEL_GRACE, Outcome::Failed(failure))?;
        } else if std::mem::replace(&mut self.retries, tries) != tries && tries > 1 {
            let Failure { message: reason, unreachable, .. } = failure;
            self.transcript.events.push(Event::Retry {
                attempt: tries + 1,
                max_attempts: max_tries,
                delay_ms: 0,
                reason,
                unreachable,
            });
        }
        Ok(())
    }

    fn cancel(
        &mut self,
        agent: &Connection,
        id: &SessionId,
        grace: Duration,
        outcome: Outcome,
    ) -> Result<(), Fault> {
        self.cancelled = Some((Instant::now() + grace, outcome));
        self.transcript.is_cancelled = true;
        agent.notify(&CancelNotification::new(id.clone()))?;
        self.withdraw_requests();
        self.cancel_prompts(agent)
    }

    fn withdraw_requests(&mut self) {
        self.waiting = JoinSet::new();
        self.withdrawn_calls.extend(self.requests.withdraw_all());
    }

    fn cancel_prompts(&mut self, agent: &Connection) -> Result<(), Fault> {
        self.open_prompts
            .drain()
            .try_for_each(|id| agent.answer(&id, RequestPermissionOutcome::Cancelled))
    }

    /// A request's event has to follow its call's.
    async fn wait_for(
        &mut self,
        work: impl Future<Output = Settled> + Send + 'static,
    ) -> Result<(), Fault> {
        if self.waiting.len() >= MAX_OPEN_REQUESTS {
            return Err(Fault::Flooded("over 64 requests at once"));
        }
        self.flush().await;
        self.waiting.spawn(work);
        Ok(())
    }

    async fn ask(
        &mut self,
        agent: &Connection,
        id: Value,
        request: RequestPermissionRequest,
    ) -> Result<(), Fault> {
        let RequestPermissionRequest { tool_call, options, .. } = request;
        let Some((call_id, approval)) = self.transcript.approval(tool_call)? else {
            return agent.answer(&id, choose(options, true));
        };
        self.open_prompts.insert(id.clone());
        let (requests, events) = (self.requests.clone(), self.events.clone());
        self.wait_for(async move {
            let verdict = requests.approve(&call_id, approval, &events).await;
            Settled::Prompt { id, options, call_id, verdict }
        })
        .await
    }

    /// It takes the path of the embedded agent's calls, so the same checks and approvals apply.
    async fn serve(
        &mut self,
        ServedCall { name, args, mut reply }: ServedCall,
    ) -> Result<(), Fault> {
        let call_id = format!("call_{}", uuid::Uuid::new_v4().simple());
        let function = FunctionCall { name: name.clone(), arguments: args.to_string() };
        let call =
            Call::new(ToolCall { id: call_id.clone(), function, ..ToolCall::default() }, false);
        self.transcript.begin_served(&call_id, name, args)?;
        let (requests, BridgedSession { tools, approvals, .. }) =
            (self.requests.clone(), self.session.clone());
        let context = Context {
            call_id: call_id.clone(),
            events: self.events.clone(),
            snapshots: self.snapshots.clone(),
        };
        let run = async move {
            let planned = tools.plan(&call).await?;
            if let Some(approval) = planned.approval(approvals) {
                requests.approve(call.id(), approval, &context.events).await?;
            }
            Ok(match planned.run(context.clone()).await {
                tools::Outcome::Done(output) => output,
                tools::Outcome::AskClient(asked) => {
                    requests.call(call.id(), asked, &context.events).await
                }
            })
        };
        self.wait_for(async move {
            let output: Result<_, ToolOutput> = tokio::select! {
                output = run => output,
                // The agent may make the call again, and only one of the two should run.
                () = reply.closed() => Err(ToolOutput::failure(CallStatus::Interrupted, "the agent gave up on this call")),
            };
            Settled::Served { call_id, output: output.unwrap_or_else(|it| it), reply }
        })
        .await
    }

    fn settle(&mut self, agent: &Connection, settled: Settled) -> Result<(), Fault> {
        match settled {
            Settled::Prompt { id, options, call_id, verdict } => {
                self.open_prompts.remove(&id);
                agent.answer(&id, choose(options, verdict.is_ok()))?;
                verdict.or_else(|denial| self.transcript.end_call(&call_id, denial))
            }
            Settled::Served { call_id, output, reply } => {
                let _ = reply.send(output.clone());
                let cancelled = |request_id| Event::ToolRequestCancelled {
                    request_id,
                    reason: CancelReason::Interrupted,
                };
                self.transcript
                    .events
                    .extend(self.requests.withdraw_abandoned().into_iter().map(cancelled));
                self.transcript.end_call(&call_id, output)
            }
        }
    }

    /// How the turn has ended. The broker knows better than the agent whether its model failed.
    async fn judge(&mut self, said: Result<Outcome, Fault>) -> Outcome {
        let report = match self.agent_session {
            Some(_) => self.session.brokers_report().await,
            None => Ok(Default::default()),
        };
        let (said, report) = match report {
            Ok(report) => (said, report),
            Err(fault) => (said.and(Err(fault)), Default::default()),
        };
        let usage = Some(report.usage).filter(|it| it.total_tokens > Some(0));
        self.transcript.events.extend(usage.map(|usage| Event::TurnUsage { usage, model: None }));
        match (said, self.cancelled.take(), self.session.setback(&report, self.max_steps)) {
            (_, Some((_, Outcome::Failed(failure))), _) => Outcome::Failed(failure),
            (Err(fault), ..) if fault.ends_process() => Outcome::Failed(fault.into()),
            (_, Some((_, outcome)), _) => outcome,
            (_, _, Some(Setback { failure, .. })) => Outcome::Failed(failure),
            (Err(fault), ..) => Outcome::Failed(fault.into()),
            (Ok(Outcome::Completed { stop_reason, output, .. }), ..) => {
                Outcome::Completed { stop_reason, usage, output }
            }
            (Ok(outcome), ..) => outcome,
        }
    }
}

fn outcome_of(response: PromptResponse) -> Outcome {
    let stop_reason = match response.stop_reason {
        StopReason::MaxTokens => "length",
        StopReason::Refusal => "refusal",
        StopReason::MaxTurnRequests => {
            return Outcome::Failed(Failure::new(
                FailureKind::MaxSteps,
                "the agent has reached its own limit on steps",
            ));
        }
        // Codex says `cancelled` after a denial, though nobody has cancelled the turn.
        _ => "stop",
    };
    Outcome::Completed { stop_reason: stop_reason.into(), usage: None, output: None }
}

/// Ids differ between agents, so the option is chosen by its kind.
fn choose(options: Vec<PermissionOption>, is_allowed: bool) -> RequestPermissionOutcome {
    let kinds = match is_allowed {
        true => [PermissionOptionKind::AllowOnce, PermissionOptionKind::AllowAlways],
        false => [PermissionOptionKind::RejectOnce, PermissionOptionKind::RejectAlways],
    };
    let chosen = kinds.into_iter().find_map(|kind| options.iter().find(|it| it.kind == kind));
    chosen.map_or(RequestPermissionOutcome::Cancelled, |it| {
        RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(it.option_id.clone()))
    })
}
