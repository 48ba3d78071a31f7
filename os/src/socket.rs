//! Socket options that tokio does not offer.

use std::os::fd::AsFd;
use std::time::Duration;

/// Fails the connection once sent data has gone unacknowledged for `timeout`.
pub fn give_up_on_dead_peer(socket: impl AsFd, timeout: Duration) {
    let milliseconds = timeout.as_millis().min(i32::MAX as u128) as u32;
    let _ = rustix::net::sockopt::set_tcp_user_timeout(socket, milliseconds);
}
