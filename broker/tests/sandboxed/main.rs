//! The rules for a sandboxed agent, whose user can call the broker by hand. Over real sockets.

#![allow(clippy::unwrap_used, unreachable_pub)]

mod models;
mod requests;
mod stage;
