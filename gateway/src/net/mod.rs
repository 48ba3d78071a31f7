//! Bytes on the network: WebSocket framing, upgrades, and the timeouts of an HTTP connection.
//!
//! Nothing here knows of users, leases or routes.

mod head_timer;
mod upgrade;
mod websocket;
mod write_timeout;

pub(crate) use self::head_timer::HeadTimer;
pub(crate) use self::upgrade::Upgrade;
pub(crate) use self::websocket::{Received, Socket};
pub(crate) use self::write_timeout::WriteTimeout;
