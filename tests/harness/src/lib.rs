//! What every test suite and benchmark shares: one way to start a gateway ([`Setup`]), one scripted
//! model provider ([`Provider`]), and clients that speak to the real binary.
//!
//! It imports none of the product's crates, so it sees only what a user sees. A failure is a panic.
//! Suites in other languages use it through the program in `main.rs`. It reads `/proc`, so needs Linux.

#![allow(clippy::unwrap_used)]

mod binary;
mod broker;
mod cluster;
mod gateway;
mod http_lease;
mod net;
mod network;
mod nginx;
mod peer;
mod postgres;
pub mod process;
mod programs;
mod provider;
mod puppet;
mod runs;
mod runtime;
mod setup;
mod tool_hosts;
mod unprivileged;
mod wait;
mod workbench;

pub use binary::binary;
pub use cluster::Cluster;
pub use gateway::Gateway;
pub use http_lease::{Events, HttpLease};
pub use net::{free_address, free_localhost_address, http, serve};
pub use network::PrivateNetwork;
pub use nginx::{nginx, put_nginx_in_front};
pub use peer::{Peer, events, tags, text};
pub use postgres::{PgBouncer, Postgres};
pub use programs::{in_repository, isolated, jangate, node_server, outcome, run};
pub use provider::{Api, Call, Exchange, Provider, RawProvider, Usage};
pub use puppet::{ANSWER_PROBE, Puppet, item};
pub use runs::{Run, RunEvents, Runs, shown_text};
pub use runtime::{FillingDisk, Runtime, RuntimeUnderTest, agent, configure, on_pipes};
pub use serde_json::{Value, json};
pub use setup::{Home, Setup};
pub use tool_hosts::{answer_call, read_tool};
pub use unprivileged::hand_over;
pub use wait::{eventually, soon, until_it_says};
pub use workbench::Workbench;
