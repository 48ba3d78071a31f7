//! The embedded agent: a runtime for Jan's RPC that needs nothing but a model provider.
//!
//! The gateway does not import this crate. It runs it as a child, like any other runtime.

mod front;
mod host;
mod provenance;
mod provider;
mod session;
mod sink;
mod steering;
mod tools;
mod transcript;
mod turn;

use std::io;

/// Serves RPC on stdin and stdout until stdin ends. Fails if stdout is closed first.
pub fn serve_rpc() -> io::Result<()> {
    // One thread: a node runs one of these processes per connected user.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(front::rpc::serve());
    // A read of a terminal cannot be cancelled, so do not wait for it.
    runtime.shutdown_background();
    served
}
