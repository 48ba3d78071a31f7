//! Runs one step's calls: in which order, and with whose permission.

use std::collections::HashSet;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jangate_protocol::event::{Event, PermissionRequest, ToolRequest};
use jangate_protocol::rpc::Decision;
use jangate_protocol::threads::CallStatus;

use super::{
    Approval, ApprovalPolicy, Call, ClientCall, Context, Outcome, PlannedCall, ToolError,
    ToolOutput,
};
use crate::history::{CallResult, marked_text};
use crate::host::Host;
use crate::session::Options;
use crate::sink::Sink;
use crate::subagents::Crew;

/// Lives for one turn, as `allow_always` does.
pub(crate) struct ToolRunner<'a> {
    options: &'a Options,
    host: &'a Host,
    events: &'a Sink,
    always_allowed: HashSet<String>,
}

impl<'a> ToolRunner<'a> {
    pub(crate) fn new(options: &'a Options, host: &'a Host, events: &'a Sink) -> Self {
        Self { options, host, events, always_allowed: HashSet::new() }
    }

    /// Calls run one at a time, and then those that can run in parallel run together.
    /// `record` gets each result with the index of its call.
    pub(crate) async fn run(
        &mut self,
        calls: &[Call],
        crew: &mut Crew<'_>,
        mut record: impl FnMut(usize, CallResult),
    ) {
        for call in calls {
            let (id, name) = (call.id().into(), call.name().into());
            self.events.emit(Event::ToolCall { id, name, args: call.args() }).await;
        }

        let Self { options, host, events, .. } = *self;
        let mut reads = FuturesUnordered::new();
        for (index, call) in calls.iter().enumerate() {
            let id = call.id();
            let output = match options.tools.plan(call).await {
                Err(ToolError::UnknownTool(name)) if options.delegates_with(&name) => {
                    let said = crew.call(&name, &call.args()).await;
                    said.map_or_else(|why| ToolError::Refused(why).into(), ToolOutput::text)
                }
                Err(error) => error.into(),
                Ok(planned)
                    if options
                        .tools
                        .effects(call.name())
                        .is_some_and(|it| it.runs_in_parallel()) =>
                {
                    reads.push(async move { (index, id, run(planned, id, host, events).await) });
                    continue;
                }
                Ok(planned) => {
                    let approval = planned.approval(ApprovalPolicy {
                        permissions: options.permissions,
                        is_cautious: options.is_cautious,
                        builtins_always_ask: options.builtins_always_ask,
                    });
                    match self.denial(approval, id).await {
                        Some(denial) => denial,
                        None => run(planned, id, host, events).await,
                    }
                }
            };
            report(events, id, output, |result| record(index, result)).await;
        }
        while let Some((index, id, output)) = reads.next().await {
            report(events, id, output, |result| record(index, result)).await;
        }
    }

    async fn denial(&mut self, approval: Option<Approval>, call_id: &str) -> Option<ToolOutput> {
        let Approval { prompt, grant } =
            approval.filter(|it| !self.always_allowed.contains(&it.grant))?;
        let (request_id, decision) = self.host.permissions.ask();
        let prompt =
            PermissionRequest { request_id, tool_call_id: Some(call_id.to_owned()), ..prompt };
        self.events.emit(Event::PermissionRequest(prompt)).await;
        let (decision, reason) = decision.await.unwrap_or((Decision::Deny, None));
        if decision == Decision::AllowAlways {
            self.always_allowed.insert(grant);
        }
        (decision == Decision::Deny).then(|| ToolOutput::denied(reason.as_deref()))
    }
}

async fn run(planned: PlannedCall, id: &str, host: &Host, events: &Sink) -> ToolOutput {
    match planned.run(Context { call_id: id.into(), events: events.clone() }).await {
        Outcome::Done(output) => output,
        Outcome::AskClient(ClientCall { tool_name, args }) => {
            let (request_id, answer) = host.calls.ask();
            let tool_call_id = Some(id.to_owned());
            let request = ToolRequest { request_id, tool_name, args, run_id: None, tool_call_id };
            events.emit(Event::ToolRequest(request)).await;
            answer.await.map_or_else(|_| ToolOutput::cancelled(), ToolOutput::from)
        }
    }
}

/// Records a call's result before it is emitted, since the turn may be dropped at that wait.
async fn report(events: &Sink, id: &str, output: ToolOutput, record: impl FnOnce(CallResult)) {
    let ToolOutput { content, status, details, diff } = output;
    let result = CallResult { call_id: id.into(), content, status };
    let (content, is_error) = (marked_text(&result), status != CallStatus::Ok);
    record(result);
    let status = Some(status).filter(|it| !matches!(it, CallStatus::Ok | CallStatus::Error));
    events.emit(Event::ToolResult { id: id.into(), content, is_error, status, diff }).await;
    if let Some(details) = details {
        events.emit(Event::ToolDetails { id: id.to_owned(), details }).await;
    }
}
