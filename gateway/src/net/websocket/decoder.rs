//! Turns a client's bytes into WebSocket messages. No I/O.
//!
//! A header alone reserves no memory, whatever length it announces.

use std::io::Cursor;

use bytes::{Buf, Bytes};
use jangate_protocol::gateway::{Close, close};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

const MAX_HEADER_BYTES: usize = 14;
const MAX_CONTROL_BYTES: u64 = 125;
/// Once one part in this many of a frame has come, room is made for all of it. Growing step by step
/// would copy it several times, and leave each smaller copy in memory.
const MAX_RESERVED_PER_BYTE: usize = 32;
/// Stands for a close frame without a code, and is never sent.
pub(super) const NO_STATUS: u16 = 1005;

#[derive(Debug, PartialEq)]
pub(super) enum Message {
    Text(String),
    Binary(Vec<u8>),
    Ping(Vec<u8>),
    Pong,
    Close(u16),
}

struct Frame {
    opcode: OpCode,
    is_final: bool,
    /// Rotated as the payload goes by, so that it always lines up with the next byte.
    mask: [u8; 4],
    remaining: usize,
}

pub(super) struct Decoder {
    pub(super) max_message: usize,
    header: Vec<u8>,
    frame: Option<Frame>,
    /// The kind of the message whose fragments are in `data`.
    kind: Option<Data>,
    data: Vec<u8>,
    control: Vec<u8>,
}

fn violation(what: &'static str) -> Close {
    Close::new(close::PROTOCOL_ERROR, what)
}

impl Decoder {
    pub(super) fn unfinished_bytes(&self) -> usize {
        self.data.capacity()
    }

    pub(super) fn new(max_message: usize) -> Self {
        let (header, data, control) = Default::default();
        Self { max_message, header, frame: None, kind: None, data, control }
    }

    /// The size of the message that `input` would finish, all of which is then checked for UTF-8.
    pub(super) fn bytes_finished_by(&self, input: &[u8]) -> usize {
        let is_midway = self.frame.as_ref().is_some_and(|it| it.remaining > input.len());
        if is_midway || input.is_empty() { 0 } else { self.data.len() }
    }

    /// Takes the next message off the front of `input`; `None` once `input` is used up.
    pub(super) fn next(&mut self, input: &mut Bytes) -> Result<Option<Message>, Close> {
        loop {
            if self.frame.is_none() {
                self.frame = self.read_header(input)?;
            }
            let Some(frame) = &mut self.frame else { return Ok(None) };
            let payload = match frame.opcode {
                OpCode::Data(_) => &mut self.data,
                OpCode::Control(_) => &mut self.control,
            };
            let (start, len) = (payload.len(), frame.remaining.min(input.len()));
            let is_believed = frame.remaining / MAX_RESERVED_PER_BYTE <= start + len;
            payload.reserve(if is_believed { frame.remaining } else { len });
            payload.extend_from_slice(&input[..len]);
            input.advance(len);
            unmask(&mut payload[start..], &mut frame.mask);
            frame.remaining -= len;
            let Some(frame) = self.frame.take_if(|frame| frame.remaining == 0) else {
                return Ok(None);
            };
            match frame.opcode {
                OpCode::Control(kind) => return self.finish_control(kind).map(Some),
                OpCode::Data(_) if frame.is_final => return self.finish_data().map(Some),
                OpCode::Data(_) => {}
            }
        }
    }

    fn read_header(&mut self, input: &mut Bytes) -> Result<Option<Frame>, Close> {
        let held = self.header.len();
        self.header.extend_from_slice(&input[..input.len().min(MAX_HEADER_BYTES - held)]);
        let mut cursor = Cursor::new(&self.header);
        let parsed = FrameHeader::parse(&mut cursor).map_err(|_| violation("unknown opcode"))?;
        let Some((header, len)) = parsed else {
            input.advance(self.header.len() - held);
            return Ok(None);
        };
        input.advance(cursor.position() as usize - held);
        self.header.clear();

        let FrameHeader { is_final, rsv1, rsv2, rsv3, opcode, mask } = header;
        let mask = mask.ok_or_else(|| violation("a client's frames must be masked"))?;
        match (opcode, self.kind) {
            _ if rsv1 || rsv2 || rsv3 => return Err(violation("no extension was agreed")),
            (OpCode::Control(_), _) if is_final && len <= MAX_CONTROL_BYTES => {}
            (OpCode::Control(_), _) => {
                return Err(violation("a control frame is split or too long"));
            }
            (OpCode::Data(Data::Continue), None) => return Err(violation("nothing to continue")),
            (OpCode::Data(kind), Some(_)) if kind != Data::Continue => {
                return Err(violation("the last message is unfinished"));
            }
            _ if len > self.max_message.saturating_sub(self.data.len()) as u64 => {
                let why = format!("the message is over the limit of {} bytes", self.max_message);
                return Err(Close::new(close::TOO_LARGE, why));
            }
            (OpCode::Data(kind), open) => self.kind = open.or(Some(kind)),
        }
        Ok(Some(Frame { opcode, is_final, mask, remaining: len as usize }))
    }

    fn finish_data(&mut self) -> Result<Message, Close> {
        let data = std::mem::take(&mut self.data);
        match self.kind.take() {
            Some(Data::Text) => String::from_utf8(data).map(Message::Text).map_err(|_| not_utf8()),
            _ => Ok(Message::Binary(data)),
        }
    }

    fn finish_control(&mut self, kind: Control) -> Result<Message, Close> {
        let payload = std::mem::take(&mut self.control);
        match (kind, payload.split_first_chunk()) {
            (Control::Ping, _) => Ok(Message::Ping(payload)),
            (Control::Pong, _) => Ok(Message::Pong),
            (Control::Close, _) if payload.is_empty() => Ok(Message::Close(NO_STATUS)),
            (Control::Close, Some((_, reason))) if str::from_utf8(reason).is_err() => {
                Err(not_utf8())
            }
            (Control::Close, Some((code, _)))
                if CloseCode::from(u16::from_be_bytes(*code)).is_allowed() =>
            {
                Ok(Message::Close(u16::from_be_bytes(*code)))
            }
            _ => Err(violation("a control frame is malformed")),
        }
    }
}

fn not_utf8() -> Close {
    Close::new(close::INVALID_TEXT, "text must be UTF-8")
}

fn unmask(payload: &mut [u8], mask: &mut [u8; 4]) {
    let (words, tail) = payload.as_chunks_mut();
    let key = u32::from_ne_bytes(*mask);
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ key).to_ne_bytes();
    }
    for (byte, key) in tail.iter_mut().zip(*mask) {
        *byte ^= key;
    }
    mask.rotate_left(tail.len());
}

#[cfg(test)]
mod tests {
    use tokio_tungstenite::tungstenite::protocol::frame::Frame as WireFrame;

    use super::*;

    fn wire(frames: impl IntoIterator<Item = WireFrame>) -> Vec<u8> {
        let mut bytes = Vec::new();
        for mut frame in frames {
            frame.header_mut().mask = Some([0x11, 0x22, 0x44, 0x88]);
            frame.format(&mut bytes).unwrap();
        }
        bytes
    }

    fn data(kind: Data, payload: &[u8], is_final: bool) -> WireFrame {
        WireFrame::message(payload.to_vec(), OpCode::Data(kind), is_final)
    }

    fn decode(bytes: &[u8], read_size: usize) -> Result<Vec<Message>, u16> {
        let mut decoder = Decoder::new(300);
        let mut messages = Vec::new();
        for read in bytes.chunks(read_size) {
            let mut read = Bytes::copy_from_slice(read);
            while let Some(message) = decoder.next(&mut read).map_err(|close| close.code)? {
                messages.push(message);
            }
        }
        Ok(messages)
    }

    #[test]
    fn fragments_and_pings_decode_wherever_reads_end() {
        let text = "é".repeat(150);
        let (head, tail) = text.as_bytes().split_at(131);
        let bytes = wire([
            data(Data::Text, head, false),
            WireFrame::ping("hi"),
            data(Data::Continue, tail, true),
            data(Data::Text, b"", true),
            WireFrame::close(None),
        ]);
        for read_size in 1..=bytes.len() {
            let expected = vec![
                Message::Ping(b"hi".into()),
                Message::Text(text.clone()),
                Message::Text(String::new()),
                Message::Close(NO_STATUS),
            ];
            assert_eq!(decode(&bytes, read_size), Ok(expected));
        }
    }

    #[test]
    fn each_violation_has_its_close_code() {
        let huge_header = [&[0x81, 0xFF][..], &[0xFF; 8], &[0; 4]].concat();
        for (bytes, code) in [
            (wire([data(Data::Text, &[b'a'; 301], true)]), 1009),
            (wire([data(Data::Text, &[b'a'; 300], false), data(Data::Continue, b"a", true)]), 1009),
            (huge_header, 1009),
            (wire([data(Data::Text, b"\xff", true)]), 1007),
            (wire([data(Data::Continue, b"a", true)]), 1002),
            (wire([data(Data::Text, b"a", false), data(Data::Text, b"a", true)]), 1002),
            (wire([WireFrame::ping(vec![0; 126])]), 1002),
            (vec![0x81, 0x01, b'a'], 1002),
            (vec![0xC1, 0x80, 0, 0, 0, 0], 1002),
            (vec![0x83, 0x80, 0, 0, 0, 0], 1002),
            (vec![0x88, 0x82, 0, 0, 0, 0, 0x03, 0xEE], 1002),
        ] {
            assert_eq!(decode(&bytes, 7), Err(code), "{bytes:?}");
        }
    }
}
