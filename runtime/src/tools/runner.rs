//! Runs one step's calls: in which order, and with whose permission.

use std::collections::HashSet;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jangate_protocol::content::Content;
use jangate_protocol::event::{Event, PermissionRequest};
use jangate_protocol::rpc::{Decision, Permissions};

use jangate_protocol::tools::Capability;

use super::host::HostTool;
use super::{Call, ToolOutput, mark_as_error, result_text};
use crate::host::Host;
use crate::session::Options;
use crate::sink::Sink;
use crate::subagents::{self, Crew};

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

    /// Calls that may act run one at a time, and then those that only read run together.
    /// `record` gets each result with the index of its call.
    pub(crate) async fn run(
        &mut self,
        calls: &[Call],
        crew: &mut Crew<'_>,
        mut record: impl FnMut(usize, Content),
    ) {
        for call in calls {
            let (id, name) = (call.raw.id.clone(), call.raw.function.name.clone());
            let args = call.args.as_ref().cloned().unwrap_or_default();
            self.events.emit(Event::ToolCall { id, name, args }).await;
        }

        let Self { options, host, events, .. } = *self;
        let mut reads = FuturesUnordered::new();
        for (index, call) in calls.iter().enumerate() {
            let (id, name) = (&call.raw.id, &call.raw.function.name);
            let output = match (options.tools.find(name), &call.args) {
                (None, Ok(args)) if options.subagents && subagents::is_tool(name) => match crew
                    .call(name, args)
                    .await
                {
                    Ok(text) => {
                        ToolOutput { content: Content::Text(text), is_error: false, details: None }
                    }
                    Err(why) => ToolOutput::error(why),
                },
                (None, Ok(_)) => ToolOutput::error(format!("there is no tool named `{name}`")),
                (_, Err(error)) => {
                    ToolOutput::error(format!("the arguments are not valid JSON: {error}"))
                }
                (Some(tool), Ok(args)) if tool.capability == Some(Capability::Read) => {
                    reads.push(async move {
                        let output = tool.call(id, args, host, events).await;
                        (index, report(events, id, output).await)
                    });
                    continue;
                }
                (Some(tool), Ok(args)) => match self.is_permitted(tool, id).await {
                    true => tool.call(id, args, host, events).await,
                    false => ToolOutput::error("the user denied permission for this call"),
                },
            };
            record(index, report(events, id, output).await);
        }
        while let Some((index, content)) = reads.next().await {
            record(index, content);
        }
    }

    async fn is_permitted(&mut self, tool: &HostTool, call_id: &str) -> bool {
        let name = &tool.function.name;
        let is_waved_through = tool.capability.is_none() && !self.options.prompts_for_opaque;
        if self.options.permissions == Permissions::Host
            || is_waved_through
            || self.always_allowed.contains(name)
        {
            return true;
        }
        let (request_id, decision) = self.host.permissions.ask();
        let tool_call_id = Some(call_id.to_owned());
        let prompt = PermissionRequest { request_id, tool_call_id, ..tool.prompt() };
        self.events.emit(Event::PermissionRequest(prompt)).await;
        let decision = decision.await.unwrap_or(Decision::Deny);
        if decision == Decision::AllowAlways {
            self.always_allowed.insert(name.clone());
        }
        decision != Decision::Deny
    }
}

/// Emits a call's result, and returns it as the model will see it.
async fn report(events: &Sink, id: &str, output: ToolOutput) -> Content {
    let ToolOutput { mut content, is_error, details } = output;
    if is_error {
        mark_as_error(&mut content);
    }
    let text = result_text(&content);
    events.emit(Event::ToolResult { id: id.to_owned(), content: text, is_error }).await;
    if let Some(details) = details {
        events.emit(Event::ToolDetails { id: id.to_owned(), details }).await;
    }
    content
}
