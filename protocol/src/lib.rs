//! Wire types for Jan's agent RPC (protocol 1) and for the gateway's own `gateway/*` methods.
//!
//! Nothing here does I/O.

pub mod broker;
pub mod checkpoints;
pub mod content;
pub mod event;
pub mod files;
pub mod gateway;
pub mod holds;
pub mod json;
pub mod jsonrpc;
pub mod lines;
pub mod rpc;
pub mod runs;
pub mod schedules;
pub mod schema;
pub mod settings;
pub mod shared_files;
pub mod sse;
pub mod stream_json;
pub mod threads;
pub mod tools;

/// The only protocol version there is. Additions to the protocol keep it.
pub const PROTOCOL_VERSION: u32 = 1;

/// The longest line that a runtime reads, its line feed included.
pub const MAX_LINE_BYTES: usize = 16 * 1024 * 1024;

/// Cuts outside text to a length that is safe to repeat in a message or a log.
pub fn excerpt(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(max_bytes)])
}

/// The [`excerpt`] of a message, which is never held whole.
pub fn brief(message: impl std::fmt::Display, max_bytes: usize) -> String {
    use std::io::Write;
    // Room for one character more, so that the excerpt shows the cut.
    let mut start = std::io::Cursor::new(vec![0; max_bytes + 4].into_boxed_slice());
    let _ = write!(start, "{message}");
    excerpt(&String::from_utf8_lossy(&start.get_ref()[..start.position() as usize]), max_bytes)
}

/// Replaces the control characters with which text could drive a terminal.
pub fn printable(text: &str) -> std::borrow::Cow<'_, str> {
    let is_dangerous = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
    if !text.contains(is_dangerous) {
        return text.into();
    }
    text.replace('\r', "").replace(is_dangerous, "\u{fffd}").into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_brief_message_is_not_written_past_its_limit() {
        let endless =
            std::fmt::from_fn(|f| (0..1000).try_for_each(|_| f.write_str("é")).map(|()| panic!()));
        assert_eq!(super::brief(endless, 5), "éé…");
        assert_eq!(super::brief("short", 5), "short");
    }
}
