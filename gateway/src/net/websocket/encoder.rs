//! Turns messages into bytes for the socket, many to a write. No I/O.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use jangate_lease::frame::Spliced;
use jangate_protocol::gateway::Close;

use super::decoder::NO_STATUS;

const BATCH_BYTES: usize = 128 * 1024;
/// A ping is put into a backlog after this many bytes, so that a slow reader's pongs show its progress.
/// The socket cannot show it: it holds megabytes, and becomes writable only once a third has been read.
const BYTES_PER_PING: usize = 256 * 1024;
const MAX_REASON_BYTES: usize = 123;

const TEXT: u8 = 0x81;
const CLOSE: u8 = 0x88;
const PING: u8 = 0x89;
const PONG: u8 = 0x8A;

/// Holds no memory once everything is written.
#[derive(Default)]
pub(super) struct Encoder {
    /// What goes out before `urgent`: the pieces of frames that were too large to copy into it.
    ahead: VecDeque<Bytes>,
    /// Whole frames that go out before the next batch.
    urgent: Vec<u8>,
    batch: Bytes,
    /// The payload for the last header in `batch`, when it was too large to copy.
    large: Bytes,
    since_ping: usize,
}

impl Encoder {
    pub(super) fn text(&mut self, text: Spliced) {
        let len = text.len();
        append_header(&mut self.urgent, TEXT, len);
        if len <= BATCH_BYTES {
            return self.urgent.extend_from_slice(&text.joined());
        }
        self.ahead.push_back(std::mem::take(&mut self.urgent).into());
        self.ahead.extend(text.into_writes());
    }

    /// The gateway sends no binary messages. The Autobahn suite's echo test needs this.
    #[cfg(test)]
    pub(super) fn binary(&mut self, data: &[u8]) {
        append_frame(&mut self.urgent, 0x82, data);
    }

    pub(super) fn ping(&mut self) {
        append_frame(&mut self.urgent, PING, &[]);
    }

    pub(super) fn pong(&mut self, payload: &[u8]) {
        append_frame(&mut self.urgent, PONG, payload);
    }

    pub(super) fn close(&mut self, Close { code, reason }: &Close) {
        let reason = &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)];
        let payload = [&code.to_be_bytes(), reason.as_bytes()].concat();
        append_frame(&mut self.urgent, CLOSE, if *code == NO_STATUS { &[] } else { &payload });
    }

    pub(super) fn urgent_bytes(&self) -> usize {
        self.urgent.len() + self.ahead.iter().map(Bytes::len).sum::<usize>()
    }

    /// The bytes to write next. It takes text frames from `source` only once the last batch is out.
    pub(super) fn unwritten(&mut self, source: &mut impl Iterator<Item = Bytes>) -> &[u8] {
        let is_idle = self.batch.is_empty() && self.large.is_empty();
        if is_idle && let Some(next) = self.ahead.pop_front() {
            self.batch = next;
        } else if is_idle {
            let mut batch = std::mem::take(&mut self.urgent);
            self.large = Bytes::new();
            while batch.len() < BATCH_BYTES
                && let Some(frame) = source.next()
            {
                if self.since_ping >= BYTES_PER_PING {
                    self.since_ping = 0;
                    append_frame(&mut batch, PING, &[]);
                }
                self.since_ping += frame.len();
                if frame.len() > BATCH_BYTES {
                    append_header(&mut batch, TEXT, frame.len());
                    self.large = frame;
                    break;
                }
                append_frame(&mut batch, TEXT, &frame);
            }
            self.batch = batch.into();
        }
        if self.batch.is_empty() { &self.large } else { &self.batch }
    }

    pub(super) fn wrote(&mut self, bytes: usize) {
        if self.batch.is_empty() { &mut self.large } else { &mut self.batch }.advance(bytes);
    }
}

fn append_frame(out: &mut Vec<u8>, first_byte: u8, payload: &[u8]) {
    out.reserve(payload.len() + 10);
    append_header(out, first_byte, payload.len());
    out.extend_from_slice(payload);
}

fn append_header(out: &mut Vec<u8>, first_byte: u8, len: usize) {
    match u16::try_from(len).map(u16::to_be_bytes) {
        Ok([0, short @ ..126]) => out.extend([first_byte, short]),
        Ok([high, low]) => out.extend([first_byte, 126, high, low]),
        Err(_) => out.extend([first_byte, 127].into_iter().chain((len as u64).to_be_bytes())),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use tokio_tungstenite::tungstenite::protocol::{Role, WebSocket};

    use super::*;

    #[test]
    fn tungstenite_reads_every_length_with_pings_between_partial_writes() {
        let lengths = [0, 125, 126, 65_535, 65_536, BATCH_BYTES + 1, 1];
        let mut source = lengths.into_iter().map(|len| Bytes::from(vec![b'a'; len]));
        let (mut encoder, mut wire) = (Encoder::default(), Vec::new());
        lengths.into_iter().for_each(|len| encoder.text("b".repeat(len).into()));
        while let unwritten @ [_, ..] = encoder.unwritten(&mut source) {
            let len = unwritten.len().min(50_000);
            wire.extend_from_slice(&unwritten[..len]);
            encoder.wrote(len);
            if len == 50_000 {
                encoder.pong(b"");
            }
        }
        let mut client = WebSocket::from_raw_socket(Cursor::new(wire), Role::Client, None);
        let texts = std::iter::from_fn(|| client.read().ok()).filter(|message| message.is_text());
        assert_eq!(texts.map(|text| text.len()).collect::<Vec<_>>(), lengths.repeat(2));
    }
}
