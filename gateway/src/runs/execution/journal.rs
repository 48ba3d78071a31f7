//! The records of one claim on a run: their positions, and which may be shown or have to be stored. No I/O.

use std::collections::VecDeque;

use jangate_adapters::run::Record;
use jangate_store::runs::Piece;

/// Each claim numbers its records from a new start. A crash can lose records that a viewer has seen,
/// and their positions must never be given to others.
pub(in crate::runs) fn first_position(fence: u64) -> u64 {
    fence.saturating_mul(1 << 32).saturating_add(1)
}

pub(super) struct Journal {
    /// The position of the next record.
    next: u64,
    /// The position of the last record that the store has confirmed.
    pub(super) stored: u64,
    /// Of the whole run.
    pub(super) bytes: usize,
    unstored: Vec<Record>,
    pub(super) unstored_bytes: usize,
    /// Each with whether it may be shown only once it is stored.
    unshown: VecDeque<(Record, bool)>,
}

impl Journal {
    pub(super) fn new(fence: u64) -> Self {
        let (unstored, unshown) = Default::default();
        Self {
            next: first_position(fence),
            stored: 0,
            bytes: 0,
            unstored,
            unstored_bytes: 0,
            unshown,
        }
    }

    pub(super) fn append(&mut self, record: Record) {
        self.push(record, false);
    }

    /// For a record that a client may act on. It holds back all that follow it, too.
    pub(super) fn append_once_stored(&mut self, record: Record) {
        self.push(record, true);
    }

    fn push(&mut self, record: Record, waits_for_store: bool) {
        self.next += 1;
        self.bytes += record.line().len();
        self.unstored_bytes += record.line().len();
        self.unstored.push(record.clone());
        self.unshown.push_back((record, waits_for_store));
    }

    pub(super) fn take_showable(&mut self) -> Vec<Record> {
        let first = self.next - self.unshown.len() as u64;
        let may_show =
            |((_, waits), position): &(&(Record, bool), u64)| !waits || *position <= self.stored;
        let count = self.unshown.iter().zip(first..).take_while(may_show).count();
        self.unshown.drain(..count).map(|(record, _)| record).collect()
    }

    /// The records that no commit has had, followed by `more`.
    pub(super) fn piece(&self, more: &[Record]) -> Option<Piece> {
        let lines: Vec<&[u8]> = self.unstored.iter().chain(more).map(|it| &**it.line()).collect();
        let first = self.next - self.unstored.len() as u64;
        let last = first + (lines.len() as u64).checked_sub(1)?;
        Some(Piece {
            first,
            last,
            lines: String::from_utf8(lines.concat()).expect("records are JSON"),
        })
    }

    pub(super) fn take_piece(&mut self) -> Option<Piece> {
        let piece = self.piece(&[]);
        (self.unstored, self.unstored_bytes) = (Vec::new(), 0);
        piece
    }

    /// Adds the last records, which have just been stored with all before them.
    pub(super) fn finish(&mut self, last: Vec<Record>) {
        last.into_iter().for_each(|record| self.append(record));
        (self.unstored, self.stored) = (Vec::new(), self.next - 1);
    }
}
