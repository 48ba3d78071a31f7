//! The MCP server that an agent starts. It only joins its stdio to the bridge's socket.
//!
//! Stdio is the one transport that ACP requires of every agent.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

/// As the binary's first argument, this asks for [`run_tool_relay`].
pub const TOOL_RELAY_ARG: &str = "__tools";
pub(super) const SOCKET: &str = "tools.sock";

/// The first argument is the socket's folder, whose whole path may be too long for a socket.
pub fn run_tool_relay(mut args: impl Iterator<Item = OsString>) -> io::Result<()> {
    std::env::set_current_dir(args.next().unwrap_or_default())?;
    let mut from_bridge = UnixStream::connect(SOCKET)?;
    let mut to_bridge = from_bridge.try_clone()?;
    std::thread::Builder::new().spawn(move || {
        let _ = pass_on(&mut io::stdin(), &mut to_bridge);
        to_bridge.shutdown(Shutdown::Both)
    })?;
    pass_on(&mut from_bridge, &mut io::stdout())
}

/// `io::copy` would splice, which holds a pipe's lock while it waits for the socket.
fn pass_on(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<()> {
    io::copy(from, to).map(drop)
}
