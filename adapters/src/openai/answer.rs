//! One reply to a caller, whole or streamed, in either API.

use std::ops::ControlFlow;

use super::pieces::{End, Piece};
use super::{ApiError, Pieces};
use crate::run::{BodyWriter, Failure, Record, Viewer};

/// Writes pieces in one API's form. One that does not stream writes no events.
pub trait Writer: Send + 'static {
    /// Writes a stream's first event. It is called once, and before [`Self::write`] for all but `Opened`.
    fn begin(&mut self, events: &mut Vec<u8>);

    fn write(&mut self, position: u64, piece: Piece, events: &mut Vec<u8>);

    /// Ends a stream whose run may go on.
    fn cut_off(&mut self, error: &ApiError, events: &mut Vec<u8>);

    /// The JSON of all that it has been given.
    fn whole(&self) -> Vec<u8>;

    /// About how much text it holds.
    fn bytes(&self) -> usize;
}

/// It first holds back what it writes, while an error can still be an HTTP status. A stream then goes
/// on with it as its [`Viewer`].
pub struct Answer<W> {
    pieces: Pieces,
    writer: W,
    held: Vec<u8>,
    has_begun: bool,
    has_content: bool,
    end: Option<End>,
}

impl<W: Writer> Answer<W> {
    pub fn new(writer: W) -> Self {
        let (pieces, held, end) = Default::default();
        Self { pieces, writer, held, has_begun: false, has_content: false, end }
    }

    fn read(&mut self, position: u64, record: &Record, events: &mut Vec<u8>) -> ControlFlow<()> {
        let Self { pieces, writer, has_begun, has_content, end, .. } = self;
        pieces.read(record, |piece| {
            if !matches!(piece, Piece::Opened(_)) && !std::mem::replace(has_begun, true) {
                writer.begin(events);
            }
            *has_content |= matches!(piece, Piece::Text(_) | Piece::Reasoning(_) | Piece::Call(_));
            if let Piece::End(how, _) = &piece {
                *end = Some(how.clone());
            }
            writer.write(position, piece, events);
        });
        stop_if(self.is_over())
    }

    pub fn hold_to_the_end(&mut self, position: u64, record: &Record) -> ControlFlow<()> {
        let mut held = std::mem::take(&mut self.held);
        let flow = self.read(position, record, &mut held);
        self.held = held;
        flow
    }

    /// Until there is something to show, or the agent's tools may keep the caller waiting.
    pub fn hold_until_content(&mut self, position: u64, record: &Record) -> ControlFlow<()> {
        self.hold_to_the_end(position, record)?;
        stop_if(self.has_content || self.pieces.has_acted)
    }

    pub fn hold_one(&mut self, position: u64, record: &Record) -> ControlFlow<()> {
        self.hold_to_the_end(position, record)?;
        ControlFlow::Break(())
    }

    pub fn is_over(&self) -> bool {
        self.end.is_some()
    }

    /// The run's own failure, or else the one that `cut` its reading short.
    pub fn error(&self, cut: Option<&Failure>) -> Option<ApiError> {
        let failure = match &self.end {
            Some(End::Failed(why) | End::Cancelled(why)) => Some(why),
            _ => cut,
        };
        failure.map(|it| ApiError::of_failure(it, self.pieces.has_acted))
    }

    /// The start of the stream.
    pub fn take_held(&mut self) -> Vec<u8> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.writer.begin(&mut self.held);
        }
        std::mem::take(&mut self.held)
    }

    pub fn whole(&self) -> Vec<u8> {
        self.writer.whole()
    }
}

fn stop_if(is_done: bool) -> ControlFlow<()> {
    if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

impl<W: Writer> Viewer for Answer<W> {
    fn held_bytes(&self) -> usize {
        self.writer.bytes()
    }

    fn view(&mut self, position: u64, record: &Record, body: &mut BodyWriter) -> ControlFlow<()> {
        self.read(position, record, body.buffer())
    }

    fn cut_off(&mut self, failure: Failure, body: &mut BodyWriter) {
        self.writer.cut_off(&ApiError::of_failure(&failure, self.pieces.has_acted), body.buffer());
    }
}
