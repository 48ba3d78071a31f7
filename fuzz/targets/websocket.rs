//! The WebSocket reader keeps its limit, does not depend on where reads end, and takes no message
//! that tungstenite's reader would read otherwise.

#![no_main]

#[path = "../../gateway/src/net/websocket/decoder.rs"]
mod decoder;

use std::io::Cursor;

use bytes::Bytes;
use decoder::{Decoder, Message};
use jangate_protocol::gateway::Close;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocket};
use tokio_tungstenite::tungstenite::{Error, Message as Theirs};

const MAX_MESSAGE: usize = 300;

/// The messages up to a close frame, and the code of the violation that ended them.
fn decode(wire: &[u8], read_size: usize) -> (Vec<Message>, Option<u16>) {
    let (mut decoder, mut messages) = (Decoder::new(MAX_MESSAGE), Vec::new());
    for read in wire.chunks(read_size) {
        let mut read = Bytes::copy_from_slice(read);
        while let Some(next) = decoder.next(&mut read).transpose() {
            match next {
                Ok(Message::Close(code)) | Err(Close { code, .. }) => {
                    return (messages, Some(code));
                }
                Ok(message) => messages.push(message),
            }
        }
    }
    (messages, None)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((read_size, wire)) = data.split_first() else { return };
    let decoded = decode(wire, usize::from(*read_size) + 1);
    assert_eq!(decoded, decode(wire, usize::MAX));
    let replies = Cursor::new(Vec::new());
    let mut tungstenite = WebSocket::from_partially_read(replies, wire.into(), Role::Server, None);
    for message in decoded.0 {
        let theirs = match (tungstenite.read(), &message) {
            // We check a text's UTF-8 at its last fragment, so a ping before that still arrives.
            (Err(Error::Utf8(_)), Message::Ping(_) | Message::Pong) => return,
            (theirs, _) => theirs.expect("tungstenite takes it too"),
        };
        assert!(theirs.len() <= MAX_MESSAGE);
        let theirs = match theirs {
            Theirs::Text(text) => Message::Text(text.as_str().into()),
            Theirs::Binary(data) => Message::Binary(data.into()),
            Theirs::Ping(data) => Message::Ping(data.into()),
            Theirs::Pong(_) => Message::Pong,
            other => panic!("{other:?}"),
        };
        assert_eq!(message, theirs);
    }
});
