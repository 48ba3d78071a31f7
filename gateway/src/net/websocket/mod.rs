//! The server's end of a WebSocket.
//!
//! tungstenite parses frame headers here, but its own reader and writer are not used: they keep the
//! largest buffer that they ever needed, and cannot send a batch that is already encoded.

mod decoder;
mod encoder;
mod heartbeat;
mod socket;

pub(crate) use self::socket::{Received, Socket};
