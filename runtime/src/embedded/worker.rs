//! The I/O of one agent in a turn: its requests to the model, and its tool calls.

use std::sync::Arc;

use futures_util::FutureExt;

use super::session::PromptSource;
use super::{EmbeddedSession, reply, subagents};
use crate::agent::Failure;
use crate::driver::{Execution, SharedTurn, Worker};
use crate::provider::{Model, Reply};
use crate::sink::Sink;
use crate::tools::{Call, Context, ToolOutput, Toolbox};
use crate::turn::{AgentId, Assignment, Planned};

pub(super) struct EmbeddedWorker {
    pub(super) session: EmbeddedSession,
    pub(super) thread_id: String,
    pub(super) model: Arc<Model>,
    pub(super) system_prompt: String,
    pub(super) tools: Toolbox,
    pub(super) events: Sink,
    pub(super) turn: SharedTurn,
}

impl Worker for EmbeddedWorker {
    fn for_subagent(&self, Assignment { job, name, run_id }: Assignment) -> Self {
        // Delegating must not be a way around the operator's prompt.
        let inherited =
            (self.session.prompt_source == PromptSource::Profile).then_some(&*self.system_prompt);
        Self {
            session: self.session.clone(),
            thread_id: self.thread_id.clone(),
            model: self.model.clone(),
            system_prompt: subagents::system_prompt(&job, inherited),
            // The session's own toolbox has no subagent tools, so a subagent cannot dispatch.
            tools: subagents::toolbox(job, &self.session.tools).with_rules(self.tools.rules),
            events: self.events.for_subagent(&run_id, &name),
            turn: self.turn.clone(),
        }
    }

    fn events(&self) -> &Sink {
        &self.events
    }

    fn system_prompt(&self) -> &str {
        &self.system_prompt
    }

    async fn ask_model(&self, agent: AgentId) -> Result<Reply, Failure> {
        let mut reply = reply::next(self, agent).await?;
        self.tools.restore_arguments(&mut reply.tool_calls);
        Ok(reply)
    }

    async fn plan(&self, call: Call) -> Result<(Planned, Execution), ToolOutput> {
        let plan = self.tools.plan(&call).await?;
        let planned =
            Planned { effects: plan.effects(), approval: plan.approval(self.session.approvals) };
        let context = Context { call_id: call.id().into(), events: self.events.clone() };
        Ok((planned, plan.run(context).boxed()))
    }
}
