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
mod subagents;
mod tools;
mod transcript;
mod turn;

use std::io;

pub use crate::front::run::{Format, RunSettings};

/// Serves RPC on stdin and stdout until stdin ends. Fails if stdout is closed first.
pub fn serve_rpc() -> io::Result<()> {
    block_on(front::rpc::serve())
}

/// Runs one task, and returns the process's exit code. Fails if stdout is closed first.
pub fn run(settings: RunSettings) -> io::Result<u8> {
    block_on(front::run::run(settings))
}

fn block_on<T>(front: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    // One thread: a node runs one of these processes per connected user.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(front);
    // A read of a terminal cannot be cancelled, so do not wait for it.
    runtime.shutdown_background();
    outcome
}
