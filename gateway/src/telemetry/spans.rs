//! Spans for a lease, its turns, their provider requests and their tool calls, named by
//! OpenTelemetry's GenAI conventions. A span ends when it is dropped.

use jangate_lease::frame::{Milestone, Progress};
use jangate_protocol::excerpt;
use jangate_protocol::gateway::{Close, close};
use jangate_protocol::rpc::StopReason;
use jangate_protocol::tools::advertised_name;
use opentelemetry::trace::Status;
use tracing::{Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::TraceParent;

/// The most spans that one turn may have open, so that a child which never ends its calls cannot use up memory.
const MAX_OPEN: usize = 1024;
/// Names and ids come from models and children, so they are cut to this length.
const MAX_NAME_BYTES: usize = 128;

pub(super) struct Spans {
    lease: Span,
    /// The lease's own span, or the caller's where spans are not exported.
    lease_context: Option<TraceParent>,
    profile: String,
    pub(super) next_turn_parent: Option<TraceParent>,
    turn: Option<Box<Turn>>,
}

struct Turn {
    span: Span,
    context: Option<TraceParent>,
    /// At most one for the turn's own run, and one for each subagent's.
    requests: Vec<ProviderRequest>,
    calls: Vec<ToolCall>,
}

struct ProviderRequest {
    run: String,
    span: Span,
    is_named: bool,
}

struct ToolCall {
    run: String,
    id: String,
    name: String,
    request_id: Option<String>,
    answerer: &'static str,
    span: Span,
}

fn short(text: &str) -> String {
    excerpt(text, MAX_NAME_BYTES)
}

/// The span gets no error message, since a provider's or a tool's could quote the prompt.
fn fail(span: &Span, kind: &'static str) {
    span.set_attribute("error.type", kind);
    span.set_status(Status::error(""));
}

impl Spans {
    pub(super) fn new(lease_id: &str, profile: &str, parent: Option<TraceParent>) -> Self {
        let lease = info_span!(parent: None, "lease", otel.kind = "server", jangate.lease.id = lease_id, jangate.profile = profile);
        parent.iter().for_each(|parent| parent.adopt(&lease));
        let lease_context = TraceParent::of(&lease).or(parent);
        Self { lease, lease_context, profile: profile.into(), next_turn_parent: None, turn: None }
    }

    fn context(&self) -> Option<&TraceParent> {
        self.turn.as_ref().map_or(self.lease_context.as_ref(), |turn| turn.context.as_ref())
    }

    pub(super) fn trace_id(&self) -> Option<String> {
        self.context().map(TraceParent::trace_id)
    }

    pub(super) fn of_request(&self, request_id: &str) -> Option<TraceParent> {
        let mut calls = self.turn.iter().flat_map(|turn| &turn.calls);
        let call = calls.find(|call| call.request_id.as_deref() == Some(request_id));
        call.and_then(|call| TraceParent::of(&call.span)).or_else(|| self.context().cloned())
    }

    pub(super) fn start_turn(&mut self, session_id: &str, turn_id: &str, run_id: Option<&str>) {
        let span = info_span!(
            parent: &self.lease,
            "invoke_agent",
            otel.name = format!("invoke_agent {}", self.profile),
            gen_ai.operation.name = "invoke_agent",
            gen_ai.agent.name = self.profile,
            gen_ai.conversation.id = short(session_id),
            jangate.turn.id = short(turn_id),
            jangate.run.id = run_id,
        );
        let parent = self.next_turn_parent.take();
        if let Some(parent) = &parent {
            parent.adopt(&span);
            self.lease_context.iter().for_each(|lease| lease.link_from(&span));
        }
        let context = TraceParent::of(&span).or(parent).or_else(|| self.lease_context.clone());
        self.turn = Some(Box::new(Turn { span, context, requests: Vec::new(), calls: Vec::new() }));
    }

    /// If this ends a tool call, returns who answered it and how it went.
    pub(super) fn progress(
        &mut self,
        Progress { run, milestone, .. }: &Progress,
    ) -> Option<(&'static str, &'static str)> {
        let turn = self.turn.as_mut()?;
        // Any event from a run ends its open provider request, except the event that describes that request.
        let open = turn.requests.extract_if(.., |request| request.run == *run).next();
        match milestone {
            Milestone::Step { .. } => turn.open_request(run, None, false),
            Milestone::Request { provider, model, .. } => {
                turn.open_request(run, open.filter(|it| !it.is_named).map(|it| it.span), true);
                let chat = &turn.requests.last().filter(|request| request.run == *run)?.span;
                chat.record("otel.name", format!("chat {}", short(model)));
                for span in [chat, &turn.span].into_iter().take(if run.is_empty() { 2 } else { 1 })
                {
                    span.set_attribute("gen_ai.request.model", short(model));
                    provider
                        .iter()
                        .for_each(|it| span.set_attribute("gen_ai.provider.name", short(it)));
                }
            }
            Milestone::Usage(usage) => {
                let span = open?.span;
                for (key, count) in [
                    ("gen_ai.usage.input_tokens", usage.prompt_tokens),
                    ("gen_ai.usage.output_tokens", usage.completion_tokens),
                ] {
                    count
                        .and_then(|it| i64::try_from(it).ok())
                        .inspect(|count| span.set_attribute(key, *count));
                }
            }
            Milestone::ToolCall { id, name } => turn.open_call(run, short(id), short(name)),
            Milestone::ToolResult { id, is_error } => {
                let id = short(id);
                let call =
                    turn.calls.extract_if(.., |call| call.run == *run && call.id == id).next()?;
                if *is_error {
                    fail(&call.span, "tool_error");
                }
                return Some((call.answerer, if *is_error { "error" } else { "ok" }));
            }
            Milestone::Failed { http_status } => {
                let span = open?.span;
                fail(&span, "provider_error");
                http_status.inspect(|status| {
                    span.set_attribute("http.response.status_code", i64::from(*status))
                });
            }
            Milestone::RunEnded | Milestone::Retry | Milestone::Output(_) => {}
        }
        None
    }

    /// Jan's `tool_request` has no call id. In that case it is matched to the oldest call of that tool.
    pub(super) fn link_request(
        &mut self,
        request_id: &str,
        tool_name: &str,
        call_id: Option<&str>,
        is_remote: bool,
    ) {
        let (name, call_id) = (advertised_name(tool_name), call_id.map(short));
        let mut unlinked = self
            .turn
            .iter_mut()
            .flat_map(|turn| &mut turn.calls)
            .filter(|it| it.request_id.is_none());
        if let Some(call) = unlinked
            .find(|call| call.name == name && call_id.as_ref().is_none_or(|id| *id == call.id))
        {
            call.request_id = Some(request_id.into());
            call.answerer = if is_remote { "host" } else { "client" };
            call.span.set_attribute("jangate.tool.answerer", call.answerer);
        }
    }

    /// Returns the answerers of the calls that never got a result.
    pub(super) fn end_turn(
        &mut self,
        stop_reason: StopReason,
    ) -> impl Iterator<Item = &'static str> + use<> {
        let mut answerers = Vec::new();
        if let Some(turn) = self.turn.take() {
            turn.span.set_attribute("jangate.turn.stop_reason", stop_reason.as_str());
            if stop_reason == StopReason::Error {
                fail(&turn.span, "turn_error");
                turn.requests.iter().for_each(|request| fail(&request.span, "cancelled"));
            }
            for call in &turn.calls {
                fail(&call.span, "cancelled");
                answerers.push(call.answerer);
            }
        }
        answerers.into_iter()
    }

    /// Its open calls have not failed: they go on in the run's next lease.
    pub(super) fn pause_turn(&mut self) {
        if let Some(turn) = self.turn.take() {
            turn.span.set_attribute("jangate.turn.stop_reason", super::PAUSED);
        }
    }

    pub(super) fn end_lease(&self, ending: &Close) {
        self.lease.set_attribute("jangate.close.code", i64::from(ending.code));
        if ending.code == close::RUNTIME_EXITED {
            fail(&self.lease, "runtime_exited");
        }
    }
}

impl Turn {
    fn open_request(&mut self, run: &str, begun: Option<Span>, is_named: bool) {
        if self.requests.len() < MAX_OPEN {
            let span = begun.unwrap_or_else(|| {
                let subagent = (!run.is_empty()).then(|| short(run));
                info_span!(parent: &self.span, "chat", otel.name = "chat", otel.kind = "client", gen_ai.operation.name = "chat", jangate.subagent.id = subagent)
            });
            self.requests.push(ProviderRequest { run: run.into(), span, is_named });
        }
    }

    fn open_call(&mut self, run: &str, id: String, name: String) {
        if self.calls.len() < MAX_OPEN {
            let span = info_span!(
                parent: &self.span,
                "execute_tool",
                otel.name = format!("execute_tool {name}"),
                gen_ai.operation.name = "execute_tool",
                gen_ai.tool.name = name,
                gen_ai.tool.call.id = id,
            );
            self.calls.push(ToolCall {
                run: run.into(),
                id,
                name,
                request_id: None,
                answerer: "runtime",
                span,
            });
        }
    }
}
