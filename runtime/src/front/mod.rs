//! Envelopes: how requests and events are put on the pipes.

mod active_turn;
mod input;
pub(crate) mod rpc;
pub(crate) mod run;
