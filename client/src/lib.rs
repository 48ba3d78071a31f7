//! A client for Jan's RPC over a [`Link`]: any two-way channel of frames.

mod client;
mod incoming;
mod link;
mod offload;
mod turn;
mod websocket;

use jangate_protocol::jsonrpc::RpcError;

pub use client::{Client, Session};
pub use link::{Link, LinkEnd, LinkSender};
pub use offload::Offload;
pub use turn::{Heard, Turn, TurnName, Update};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// Nothing answered at the address.
    #[error("cannot connect: {0}")]
    Unreachable(String),
    /// The gateway turned the connection down.
    #[error("the gateway refused (HTTP {status}): {detail}")]
    Refused { status: u16, detail: String },
    #[error("the connection closed: {0}")]
    Closed(String),
    #[error(transparent)]
    Rpc(#[from] RpcError),
    #[error("the runtime broke the protocol: {0}")]
    Protocol(String),
}
