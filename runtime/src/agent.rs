//! What a front needs of an agent. Fronts and saved threads work with any agent that implements this.

use std::error::Error;
use std::num::NonZeroU32;

use futures_util::future::BoxFuture;
use jangate_protocol::content::Content;
use jangate_protocol::event::{Event, Usage};
use jangate_protocol::json::{Object, Unparsed};
use jangate_protocol::rpc::{
    Capabilities, Decision, FailureKind, SessionStartParams, ToolRespondParams, ToolView,
};
use jangate_protocol::threads::TurnEnd;
use jangate_protocol::tools::InvalidTools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::checkpoint::{CheckpointError, Records};
use crate::history::{End, Entry, History, Refusal, Refused};
use crate::sink::Sink;
use crate::store::Threads;

pub(crate) trait Agent: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// Whether a thread that was saved with `model` goes on with it. If not, it gets the default.
    fn keeps_saved_model(&self, model: &str) -> Result<bool, AgentError>;

    /// Refuses a schema that no turn could apply, or returns the text to put on the turn's question.
    fn check_output_schema(&self, schema: Object)
    -> BoxFuture<'static, Result<String, AgentError>>;

    /// The caller deals with `ephemeral` and `threadId`.
    fn start_session(
        &self,
        params: SessionStartParams,
    ) -> Result<Box<dyn AgentSession>, AgentError>;
}

/// A session's model, tools and instructions. Each turn is handed the history.
pub(crate) trait AgentSession: Send + Sync {
    /// The model's name as the client gave it.
    fn model(&self) -> &str;
    fn set_model(&mut self, model: &str) -> Result<(), AgentError>;

    /// The path of the project's folder.
    fn project(&self) -> String;

    /// Waits briefly for tools that have to connect, so that [`Self::tools`] lists them.
    fn connect(&self) -> BoxFuture<'_, ()>;
    fn tools(&self) -> ToolView;
    fn client_tool_count(&self) -> usize;
    fn set_client_tools(&mut self, declarations: Vec<Value>) -> Result<(), AgentError>;

    fn fork(&self) -> Box<dyn AgentSession>;

    fn start_turn(&self, input: TurnInput, question: Entry) -> StartedTurn;

    /// Goes on from the `state` of a checkpoint. Also returns the requests that are still open.
    fn continue_turn(
        &self,
        input: TurnInput,
        state: &str,
    ) -> Result<(StartedTurn, Vec<Event>), CheckpointError>;
}

/// The future runs the turn. To stop it early, call [`TurnControl::interrupt`] and keep polling.
pub(crate) type StartedTurn = (Box<dyn TurnControl>, BoxFuture<'static, TurnReport>);

/// What a client can do to a running turn. No method waits, since the turn may be waiting for its
/// caller to read an event.
pub(crate) trait TurnControl: Send + Sync {
    /// Queues a message for the next request to the model.
    fn steer(&self, message: Content) -> Result<(), SteerError>;

    /// Answers a `permission_request`. The model is told the `reason` for a denial.
    fn decide(
        &self,
        request_id: &str,
        decision: Decision,
        reason: Option<&str>,
    ) -> Result<(), NotPending>;

    /// Answers a `tool_request`.
    fn answer_call(&self, answer: ToolRespondParams) -> Result<(), NotPending>;

    /// Tells the model that a `tool_request` will get no answer.
    fn cancel_call(&self, request_id: &str) -> Result<(), NotPending>;

    /// Answers a `checkpoint`. If it is not stored, the turn fails with `CheckpointRefused`.
    fn answer_checkpoint(&self, sequence: u64, is_stored: bool) -> Result<(), NotPending>;

    fn interrupt(&self);

    /// Stops a turn whose client has gone. A run ends as if its next checkpoint were refused, so that
    /// another process can continue it. Any other turn is interrupted.
    fn abandon(&self);
}

/// A turn that sends checkpoints.
pub(crate) struct Run {
    pub(crate) id: String,
    /// `None` in an ephemeral session, whose checkpoints hold nothing and only ask for leave to go on.
    pub(crate) records: Option<Records>,
}

pub(crate) struct TurnInput {
    pub(crate) thread_id: String,
    /// The user's saved threads. `None` for an ephemeral session.
    pub(crate) threads: Option<Threads>,
    pub(crate) history: History,
    /// A limit for this turn alone. It applies if it is below the session's.
    pub(crate) max_steps: Option<NonZeroU32>,
    pub(crate) run: Option<Run>,
    pub(crate) events: Sink,
}

pub(crate) struct TurnReport {
    /// The history that the turn was given, with all that it added.
    pub(crate) history: History,
    pub(crate) outcome: Outcome,
    pub(crate) leftovers: Leftovers,
}

/// What was still open when a turn ended. The front tells the client about it.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Leftovers {
    /// The ids of unanswered `tool_request`s, oldest first.
    pub(crate) calls: Vec<String>,
    /// Steers that the model never saw, and that are not in the history.
    pub(crate) steers: Vec<Content>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    /// `usage` is that of the last request.
    Completed {
        stop_reason: String,
        usage: Option<Usage>,
        /// The answer, if the question had an output schema.
        #[serde(
            default,
            skip_serializing_if = "Option::is_none",
            deserialize_with = "Unparsed::present"
        )]
        output: Option<Unparsed>,
    },
    Failed(Failure),
    Interrupted,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub(crate) kind: FailureKind,
    pub(crate) message: String,
    /// The last request never reached the provider.
    pub(crate) unreachable: bool,
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), unreachable: false }
    }
}

/// What a reply's stop reason means, on every API. Only the calls of a whole reply run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    Whole,
    /// It reached `max_tokens`, or the end of the model's context.
    Cut,
    /// The provider's filter stopped it.
    Filtered,
    /// The provider says that it is not whole, for another reason.
    Unfinished,
}

impl Stop {
    /// Compatible servers have many words for a normal end, so an unknown reason counts as one.
    pub(crate) fn of(stop_reason: &str) -> Self {
        match stop_reason {
            "length" | "model_length" | "model_context_window_exceeded" => Self::Cut,
            "content_filter" | "refusal" => Self::Filtered,
            "incomplete"
            | "pause_turn"
            | "schema_enforcement_failed"
            | "insufficient_system_resource" => Self::Unfinished,
            _ => Self::Whole,
        }
    }
}

impl Outcome {
    /// Whether the model gave its answer, even if its token limit cut that short.
    pub(crate) fn is_answered(&self) -> bool {
        matches!(self.reason(), TurnEnd::Completed | TurnEnd::Length)
    }

    fn reason(&self) -> TurnEnd {
        match self {
            Self::Completed { stop_reason, .. } => match Stop::of(stop_reason) {
                Stop::Whole => TurnEnd::Completed,
                Stop::Cut => TurnEnd::Length,
                Stop::Filtered | Stop::Unfinished => TurnEnd::Error,
            },
            Self::Failed(Failure { kind: FailureKind::MaxSteps, .. }) => TurnEnd::MaxSteps,
            Self::Failed(_) => TurnEnd::Error,
            Self::Interrupted => TurnEnd::Interrupted,
        }
    }

    /// The record that goes on the turn's last entry. `model` is the one that the turn used.
    pub(crate) fn end(&self, model: &str) -> End {
        let reason = self.reason();
        let (error, refused) = match self {
            Self::Completed { stop_reason, .. } if reason == TurnEnd::Error => {
                let error = format!("the provider stopped the answer: {stop_reason}");
                (Some(error), (Stop::of(stop_reason) == Stop::Filtered).then_some(Refused::Text))
            }
            Self::Failed(Failure { kind, message, .. }) => {
                let refused = match kind {
                    FailureKind::ImagesRefused => Some(Refused::Images),
                    FailureKind::ContextOverflow => Some(Refused::Size),
                    _ => None,
                };
                (Some(message.clone()), refused)
            }
            Self::Completed { .. } | Self::Interrupted => (None, None),
        };
        let refusal = refused.map(|of| Refusal { model: model.into(), of });
        End { reason, error, refusal, agent_session: None }
    }
}

/// Why an agent refuses a session's options. Each agent has its own causes.
#[derive(Debug, thiserror::Error)]
pub(crate) enum AgentError {
    #[error(transparent)]
    InvalidTools(#[from] InvalidTools),
    #[error(transparent)]
    InvalidOptions(Box<dyn Error + Send + Sync>),
    #[error("this agent does not support {0}")]
    Unsupported(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SteerError {
    QueueFull,
    TurnHasEnded,
    Unsupported,
}

/// The request was answered already, was cancelled, or never existed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("request `{0}` is not pending")]
pub(crate) struct NotPending(pub(crate) String);
