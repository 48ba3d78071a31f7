//! A session joins an agent to a thread. Fronts hold these, and do not know which agent it is.

mod run;
mod running_turn;

use std::sync::Arc;

use jangate_protocol::rpc::SessionStartParams;
use serde_json::{Map, Value, json};

pub(crate) use self::run::Continued;
pub(crate) use self::running_turn::{Ending, RunningTurn};
use crate::agent::{Agent, AgentError, AgentSession};
use crate::checkpoint::CheckpointError;
use crate::store::{Conversation, Home, SavedOptions, ThreadError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum SessionError {
    #[error("an ephemeral session has no thread; leave out threadId")]
    EphemeralWithThread,
    #[error(transparent)]
    Agent(#[from] AgentError),
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
    #[error(transparent)]
    Thread(#[from] ThreadError),
}

/// The agent that this process runs, and the home in which its user's threads are.
pub(crate) struct Backend {
    pub(crate) agent: Arc<dyn Agent>,
    pub(crate) home: Home,
}

impl Backend {
    /// The agent's refusals come before the thread's, as the protocol orders them.
    pub(crate) async fn start_session(
        &self,
        mut params: SessionStartParams,
    ) -> Result<Session, SessionError> {
        let (is_ephemeral, thread_id) = (params.ephemeral, params.thread_id.take());
        let saved_params = take_params_to_save(&mut params);
        let agent = self.agent.start_session(params)?;
        let conversation = match (is_ephemeral, thread_id) {
            (true, Some(_)) => return Err(SessionError::EphemeralWithThread),
            (true, None) => Conversation::new(None),
            (false, None) => Conversation::new(Some(self.home.threads()?)),
            (false, Some(id)) => Conversation::open(self.home.threads()?, id).await?,
        };
        Ok(Session { agent, conversation, saved_params })
    }

    /// Fills in the `session/start` params that `given` leaves out, from the thread that it names.
    /// Params with `asRequested` stay as they are: the gateway has filled them in and judged them.
    pub(crate) async fn with_saved_params(
        &self,
        given: Map<String, Value>,
    ) -> Result<Map<String, Value>, SessionError> {
        let id = given.get("threadId").filter(|_| !given.contains_key("asRequested"));
        let Some((Value::String(id), threads)) =
            id.and_then(|id| Some((id, self.home.threads().ok()?)))
        else {
            return Ok(given);
        };
        let SavedOptions { params, model, .. } = match threads.options(id.clone()).await {
            Err(ThreadError::Unknown(_)) => return Ok(given),
            saved => saved?,
        };
        let mut params = Arc::unwrap_or_clone(params);
        if self.agent.keeps_saved_model(&model)? {
            params.insert("model".into(), model.into());
        }
        params.extend(given);
        // A null asks for the default.
        params.retain(|_, value| !value.is_null());
        Ok(params)
    }
}

/// The client's own params are saved, and not what the gateway's policy made of them, so that a
/// later resume is judged by the policy of that day.
pub(crate) fn take_params_to_save(params: &mut SessionStartParams) -> Arc<Map<String, Value>> {
    let own = params.as_requested.take().or_else(|| serde_json::from_value(json!(params)).ok());
    let mut own: Map<String, Value> = own.unwrap_or_default();
    own.retain(|key, _| !["model", "threadId", "ephemeral"].contains(&key.as_str()));
    own.into()
}

pub(crate) struct Session {
    pub(crate) agent: Box<dyn AgentSession>,
    /// While a turn runs, this has only the id and the count of turns.
    pub(crate) conversation: Conversation,
    /// From [`take_params_to_save`].
    pub(crate) saved_params: Arc<Map<String, Value>>,
}

impl Session {
    pub(crate) fn options_to_save(&self) -> SavedOptions {
        let (model, project) = (self.agent.model().into(), self.agent.project());
        SavedOptions { params: self.saved_params.clone(), model, project }
    }

    pub(crate) async fn fork(&mut self) -> Result<Self, ThreadError> {
        self.conversation.refresh().await?;
        let (agent, conversation) = (self.agent.fork(), self.conversation.fork());
        Ok(Self { agent, conversation, saved_params: self.saved_params.clone() })
    }

    /// `as_requested` is what the gateway wants saved in place of `declarations`.
    pub(crate) fn set_client_tools(
        &mut self,
        declarations: Vec<Value>,
        as_requested: Option<Map<String, Value>>,
    ) -> Result<(), AgentError> {
        let to_save =
            as_requested.map_or_else(|| Some(json!(declarations)), |mut it| it.remove("tools"));
        self.agent.set_client_tools(declarations)?;
        Arc::make_mut(&mut self.saved_params).extend(to_save.map(|tools| ("tools".into(), tools)));
        Ok(())
    }
}
