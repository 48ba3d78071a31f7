//! The gateway: routes in front, a pool of runtime children behind, and leases between them.
//!
//! It reaches every runtime through pipes, the embedded one included.
//!
//! The modules are layers, listed here from the top. Each imports only from the groups below its
//! own, and `tests/e2e/layout.rs` holds that.

mod server;

mod api;

mod runs;

mod files;

mod leases;

mod pool;
mod tools;

mod access;
mod quota;

mod cluster;
mod net;
mod telemetry;

mod clock;
mod current_config;
mod offload;
mod rate;
mod shutdown;
mod tasks;
mod timer;

pub use access::{check_links, console_page, sign_in_link};
pub use server::{Gateway, StartError, check};
