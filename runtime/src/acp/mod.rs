//! The bridge to an outside agent that speaks ACP.
//!
//! The agent's user has a shell beside it, so nothing that it says is trusted, and all of it has a bound.
//!
//! - `turn` does a turn's I/O. `transcript` and `requests` hold its rules.
//! - `agent` keeps the one process and its sessions, over a `connection`. `launch` says how it starts.
//! - `tool_server` offers it the client's tools, and `broker` says how its requests to models fared.

mod agent;
mod broker;
mod call;
mod connection;
mod launch;
mod prompt;
mod requests;
mod session;
mod tool_relay;
mod tool_server;
mod transcript;
mod turn;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use jangate_config::{RuntimeConfig, jan_file};
use jangate_protocol::json::Object;
use jangate_protocol::rpc::{Capabilities, FailureKind, SessionStartParams};
use tokio::sync::{Mutex, OnceCell};

use self::agent::AgentProcess;
use self::session::BridgedSession;
pub use self::tool_relay::{TOOL_RELAY_ARG, run_tool_relay};
use self::tool_server::ToolServer;
use crate::agent::{Agent, AgentError, AgentSession, Failure};

/// How the agent has failed. Each but the last two ends its process.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("the agent cannot be started: {0}")]
    CannotStart(String),
    #[error("the agent exited with code {0}; the gateway's log may say why")]
    Exited(i32),
    #[error("the agent was stopped: {0}")]
    PassedLimit(String),
    #[error("the agent was stopped, since it printed a line that is not JSON-RPC: {0:?}")]
    NotJson(String),
    #[error("the agent was stopped, since it sent {0}")]
    Flooded(&'static str),
    #[error("the agent was stopped, since it does not read its input")]
    Deaf,
    #[error("the agent was stopped, since it was silent for {} (agent_timeout)", humantime::format_duration(*.0))]
    Silent(Duration),
    #[error("the agent was stopped, since it ignored a cancel")]
    IgnoredCancel,
    #[error("the gateway did not say how the agent's requests to the model have fared")]
    NoBroker,
    #[error("the agent answered {method} with an error: {message}")]
    Refused { method: String, message: String },
}

impl Fault {
    fn ends_process(&self) -> bool {
        !matches!(self, Self::NoBroker | Self::Refused { .. })
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::new(FailureKind::AgentFailed, fault.to_string())
    }
}

/// Making one starts and reads nothing, since a spare has no user yet.
pub(crate) struct Bridge(Arc<Shared>);

/// What all sessions of the process share.
struct Shared {
    command: Vec<String>,
    home: Option<PathBuf>,
    /// A turn holds the lock. An error is that of a start which no turn has reported yet.
    agent: Arc<Mutex<Option<Result<AgentProcess, Fault>>>>,
    tool_server: OnceCell<ToolServer>,
    /// For ids that no later turn repeats.
    issued_ids: Arc<AtomicU64>,
    http: std::sync::OnceLock<Option<reqwest::Client>>,
}

impl Bridge {
    pub(crate) fn new(command: Vec<String>, home: Option<PathBuf>) -> Self {
        let (agent, tool_server, issued_ids, http) = Default::default();
        Self(Arc::new(Shared { command, home, agent, tool_server, issued_ids, http }))
    }
}

impl Shared {
    fn load_config(&self) -> Result<RuntimeConfig, AgentError> {
        let config = self.home.as_deref().map(jan_file::import).transpose();
        Ok(config.map_err(invalid)?.unwrap_or_default())
    }
}

fn invalid(why: impl ToString) -> AgentError {
    AgentError::InvalidOptions(why.to_string().into())
}

impl Agent for Bridge {
    fn capabilities(&self) -> Capabilities {
        Capabilities::ACP_BRIDGE
    }

    fn keeps_saved_model(&self, model: &str) -> Result<bool, AgentError> {
        Ok(self.0.load_config()?.providers.choose(model).is_some())
    }

    fn check_output_schema(&self, _: Object) -> BoxFuture<'static, Result<String, AgentError>> {
        ready(Err(AgentError::Unsupported("outputSchema"))).boxed()
    }

    fn start_session(
        &self,
        params: SessionStartParams,
    ) -> Result<Box<dyn AgentSession>, AgentError> {
        Ok(Box::new(BridgedSession::start(&self.0, params)?))
    }
}
