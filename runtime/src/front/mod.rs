//! Envelopes: how requests and events are put on the pipes.

mod input;
pub(crate) mod rpc;
