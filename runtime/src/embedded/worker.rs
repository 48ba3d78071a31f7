//! The I/O of one agent in a turn: its requests to the model, and its tool calls.

use std::sync::Arc;

use futures_util::FutureExt;

use super::models::Models;
use super::session::PromptSource;
use super::{EmbeddedSession, reply, subagents};
use crate::agent::Failure;
use crate::driver::{Execution, SharedTurn, Worker};
use crate::provider::{Model, Reply};
use crate::sink::Sink;
use crate::store::Snapshots;
use crate::tools::{Call, Context, ToolOutput, ToolRules, Toolbox};
use crate::turn::{AgentId, Assignment, Planned};

pub(super) struct EmbeddedWorker {
    pub(super) session: EmbeddedSession,
    pub(super) thread_id: String,
    pub(super) snapshots: Option<Snapshots>,
    pub(super) models: Arc<Models>,
    pub(super) system_prompt: String,
    /// As they were declared. A model gets those of [`Self::tools_for`].
    pub(super) tools: Toolbox,
    pub(super) events: Sink,
    pub(super) turn: SharedTurn,
}

impl EmbeddedWorker {
    /// Which of the models `agent` is using.
    pub(super) fn place_in_use(&self, agent: AgentId) -> usize {
        self.turn.with(|turn| self.models.place_of(&turn.model_of(agent))).unwrap_or(0)
    }

    pub(super) fn tools_in_use(&self, agent: AgentId) -> Toolbox {
        self.tools_for(&self.models.all()[self.place_in_use(agent)])
    }

    pub(super) fn tools_for(&self, model: &Model) -> Toolbox {
        let rules = |api| ToolRules::of(api, &model.id).with_max_tools(model.settings.max_tools);
        self.tools.clone().with_rules(model.remote_api().map(rules))
    }
}

impl Worker for EmbeddedWorker {
    fn for_subagent(&self, Assignment { job, name, run_id }: Assignment) -> Self {
        // Delegating must not be a way around the operator's prompt.
        let inherited =
            (self.session.prompt_source == PromptSource::Profile).then_some(&*self.system_prompt);
        Self {
            session: self.session.clone(),
            thread_id: self.thread_id.clone(),
            snapshots: self.snapshots.clone(),
            models: self.models.clone(),
            system_prompt: subagents::system_prompt(&job, inherited),
            // The session's own toolbox has no subagent tools, so a subagent cannot dispatch.
            tools: subagents::toolbox(job, &self.session.tools),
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
        Ok(reply::next(self, agent).await?)
    }

    async fn plan(&self, agent: AgentId, call: Call) -> Result<(Planned, Execution), ToolOutput> {
        let plan = self.tools_in_use(agent).plan(&call).await?;
        let planned =
            Planned { effects: plan.effects(), approval: plan.approval(self.session.approvals) };
        let (events, snapshots) = (self.events.clone(), self.snapshots.clone());
        let context = Context { call_id: call.id().into(), events, snapshots };
        Ok((planned, plan.run(context).boxed()))
    }
}
