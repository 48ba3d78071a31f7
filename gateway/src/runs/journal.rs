//! A run's records, numbered from 0, for any number of readers who each go at their own pace.

use jangate_adapters::run::{Failure, Record};
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::jsonrpc::RpcError;
use tokio::sync::watch;

use crate::leases::Reservation;

/// A run that writes more is stopped.
const MAX_BYTES: usize = 32 * 1024 * 1024;
/// The writer waits while a reader copies a batch, so batches are small.
const MAX_BATCH: usize = 256;

struct Entries {
    records: Vec<Record>,
    /// Counts the records for as long as any reader has them, which can be long after the run.
    buffer: Reservation,
}

/// Dropping it ends the journal.
pub(super) struct JournalWriter(watch::Sender<Entries>);

#[derive(Clone)]
pub(super) struct Journal(watch::Receiver<Entries>);

impl JournalWriter {
    pub(super) fn append(&self, records: Vec<Record>) {
        if !records.is_empty() {
            self.0.send_modify(|entries| {
                let added: usize = records.iter().map(Record::bytes).sum();
                entries.buffer.set(entries.buffer.bytes() + added);
                entries.records.extend(records);
            });
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.borrow().buffer.bytes()
    }

    /// `append` never fails, so that even a full journal gets its last records.
    pub(super) fn check_size(&self) -> Result<(), Failure> {
        let buffer = &self.0.borrow().buffer;
        if buffer.bytes() > MAX_BYTES {
            return Err(Failure::new(format!("the turn's output is over {MAX_BYTES} bytes")));
        }
        if buffer.fits() {
            return Ok(());
        }
        let why = "limits.total_buffer has no room for more of this turn's output";
        Err(RpcError::from(ErrorKind::NoCapacity.because(why)).into())
    }
}

impl Journal {
    pub(super) fn new(buffer: Reservation) -> (JournalWriter, Self) {
        let (writer, reader) = watch::channel(Entries { records: Vec::new(), buffer });
        (JournalWriter(writer), Self(reader))
    }

    /// Whether its user should give up the journals that they can do without.
    pub(super) fn is_short_of_room(&self) -> bool {
        self.0.borrow().buffer.is_short_of_room()
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.borrow().buffer.bytes()
    }

    /// Shows `look` the records so far. The writer waits meanwhile.
    pub(super) fn inspect<T>(&self, look: impl FnOnce(&[Record]) -> T) -> T {
        look(&self.0.borrow().records)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.0.has_changed().is_err()
    }

    pub(super) async fn ended(&self) {
        let mut entries = self.0.clone();
        while entries.changed().await.is_ok() {}
    }

    /// Waits for the record at `position`, and returns it with some that follow. `None` at the end.
    pub(super) async fn read_from(&mut self, position: usize) -> Option<Vec<Record>> {
        let entries = self.0.wait_for(|entries| entries.records.len() > position).await.ok()?;
        Some(entries.records[position..].iter().take(MAX_BATCH).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn line(bytes: usize) -> Record {
        Record::Line(vec![b'x'; bytes].into())
    }

    #[tokio::test]
    async fn readers_wait_at_their_own_positions_and_read_on_after_the_end() {
        let (writer, mut journal) = Journal::new(Reservation::of_buffer(1 << 30));
        writer.append(vec![line(1); MAX_BATCH + 1]);
        assert!(journal.clone().read_from(MAX_BATCH + 1).now_or_never().is_none());
        assert!(!journal.has_ended());
        drop(writer);
        journal.ended().await;
        for (position, count) in [(MAX_BATCH, Some(1)), (0, Some(MAX_BATCH)), (MAX_BATCH + 1, None)]
        {
            assert_eq!(journal.read_from(position).await.map(|batch| batch.len()), count);
        }
    }

    #[test]
    fn a_full_journal_says_so_and_still_takes_its_last_record() {
        let (writer, journal) = Journal::new(Reservation::of_buffer(1 << 30));
        writer.append(vec![line(1 << 20); 31]);
        assert!(writer.check_size().is_ok());
        writer.append(vec![line(1 << 20)]);
        assert!(writer.check_size().is_err());
        writer.append(vec![line(1)]);
        assert_eq!(journal.inspect(<[_]>::len), 33);
    }
}
