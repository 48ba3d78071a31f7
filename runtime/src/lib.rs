//! A runtime for Jan's RPC that needs nothing but a model provider.
//!
//! The gateway does not import this crate. It runs it as a child, like any other runtime.
//!
//! - `front` speaks the protocols, on the `session`s that join an `agent` to a thread in the `store`.
//! - `embedded` is the agent. Its `driver` runs a `turn`, with a `provider` and `tools`.
//! - `acp` is another: a bridge to an outside agent.
//!
//! The two halves know each other only through the traits in `agent`. This file and `run_setup`
//! wire them together.

mod acp;
mod agent;
mod checkpoint;
mod driver;
mod embedded;
mod front;
mod history;
mod net;
mod provider;
mod run_setup;
mod sandbox;
mod session;
mod sink;
mod store;
mod tools;
mod turn;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::acp::Bridge;
pub use crate::acp::{TOOL_RELAY_ARG, run_tool_relay};
use crate::embedded::Embedded;
pub use crate::front::run::Format;
pub use crate::run_setup::RunSettings;
use crate::session::Backend;
use crate::store::Home;
use crate::tools::ToolResources;
pub use crate::tools::validate::{CHECK_ARG, run_check};

/// Serves RPC on stdin and stdout until stdin ends, and returns the exit code. Fails if stdout is closed first.
pub fn serve_rpc() -> io::Result<u8> {
    let (_, backend) = embedded_backend();
    block_on(front::rpc::serve(backend))
}

/// Like [`serve_rpc`], with the ACP agent that `command` starts.
pub fn serve_acp_bridge(command: Vec<String>) -> io::Result<u8> {
    let agent = Arc::new(Bridge::new(command, home()));
    block_on(front::rpc::serve(Backend { agent, home: Home::new(home()) }))
}

/// Runs one task, and returns the process's exit code. Fails if stdout is closed first.
pub fn run(settings: RunSettings) -> io::Result<u8> {
    let (agent, backend) = embedded_backend();
    let RunSettings { format, reads_records, max_session_tokens, .. } = settings;
    let options = front::run::Options { format, reads_records, max_session_tokens };
    block_on(front::run::run(options, async move { settings.prepare(&agent, &backend).await }))
}

fn home() -> Option<PathBuf> {
    // A relative home would depend on the folder that the process was started in.
    std::env::var_os("HOME").map(PathBuf::from).filter(|home| home.is_absolute())
}

fn embedded_backend() -> (Embedded, Backend) {
    let agent = Embedded::new(home(), ToolResources::of_this_process());
    (agent.clone(), Backend { agent: Arc::new(agent), home: Home::new(home()) })
}

fn block_on<T: Send + 'static>(
    front: impl Future<Output = io::Result<T>> + Send + 'static,
) -> io::Result<T> {
    jangate_os::release_large_blocks_at_once();
    // A node runs one of these processes per connected user, so each has one thread. Others start
    // only for blocking work, and end when they are idle.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // The front is a task, because each wake-up of the main future costs a system call.
    let outcome = runtime.block_on(runtime.spawn(front)).unwrap_or_else(|it| Err(it.into()));
    // A read of a terminal cannot be cancelled, so do not wait for it.
    runtime.shutdown_background();
    outcome
}
