//! The text that a host stores for a run: one record for each checkpoint.
//!
//! A record is `VERSION:DIGEST:BASE64;`. It holds only the lines of the turn's state that have changed,
//! so the text grows as the turn does, and not with its square. Each digest covers the one before it,
//! which shows up a record that is damaged, missing or out of order. It is no defence against forgery.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jangate_protocol::threads::{HistoryChange, Origin};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

/// Raise it when a change to a record, or to a turn's state, would make an older build misread it.
const VERSION: u32 = 1;
/// One event has to fit a gateway's default line cap.
const MAX_RECORD_BYTES: usize = 48 * 1024 * 1024;
pub(crate) const MAX_TOTAL_BYTES: usize = 256 * 1024 * 1024;
/// After this the comparison gives up, and the record is only larger than it had to be.
const DIFF_TIME: Duration = Duration::from_millis(500);

/// What a run began from. It never changes, so only the first record has it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Beginning {
    pub(crate) run_id: String,
    pub(crate) thread_id: String,
    /// The thread's revision. `None` if it had never been saved.
    pub(crate) revision: Option<String>,
    pub(crate) history: Option<HistoryChange>,
    /// That of the turn's question.
    pub(crate) origin: Option<Origin>,
    pub(crate) max_steps: Option<NonZeroU32>,
}

#[derive(Serialize, Deserialize)]
struct Record<B> {
    beginning: Option<B>,
    splices: Vec<Splice>,
}

/// Puts `text` in the place of some lines. `at` counts lines after the record's earlier splices.
#[derive(Serialize, Deserialize)]
struct Splice {
    at: usize,
    removed: usize,
    text: String,
}

/// Why a turn cannot go on from what the host has sent.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum CheckpointError {
    #[error("the checkpoint is damaged: {0}")]
    Damaged(String),
    #[error("the checkpoint's format is version {0}, and this build reads version {VERSION}")]
    Version(u32),
    #[error("the checkpoint belongs to another {0}")]
    Foreign(&'static str),
    #[error("the checkpoint is over the limit of {MAX_TOTAL_BYTES} bytes")]
    TooLong,
    #[error("an ephemeral session cannot continue a turn")]
    Ephemeral,
}

impl CheckpointError {
    pub(crate) fn damaged(why: impl ToString) -> Self {
        Self::Damaged(why.to_string())
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the turn has outgrown its checkpoints, which can have {MAX_RECORD_BYTES} bytes each and \
     {MAX_TOTAL_BYTES} together"
)]
pub(crate) struct TooLarge;

/// Where a run's records have got to. It makes the next one.
#[derive(Default)]
pub(crate) struct Records {
    /// Until the first record is made.
    beginning: Option<Beginning>,
    /// The turn's state at the last record.
    state: String,
    digest: String,
    total_bytes: usize,
}

impl Records {
    pub(crate) fn new(beginning: Beginning) -> Self {
        Self { beginning: Some(beginning), ..Self::default() }
    }

    pub(crate) fn state(&self) -> &str {
        &self.state
    }

    /// The record that leads from the last state to this one. A failure changes nothing.
    pub(crate) fn add(&mut self, state: String) -> Result<String, TooLarge> {
        let splices = splices(&self.state, &state);
        let record = Record { beginning: self.beginning.as_ref(), splices };
        let body = STANDARD.encode(serde_json::to_vec(&record).expect("a record has string keys"));
        let digest = digest(&self.digest, &body);
        let record = format!("{VERSION}:{digest}:{body};");
        let total_bytes = self.total_bytes + record.len();
        if record.len() > MAX_RECORD_BYTES || total_bytes > MAX_TOTAL_BYTES {
            return Err(TooLarge);
        }
        *self = Self { beginning: None, state, digest, total_bytes };
        Ok(record)
    }

    /// Reads all of a run's records, joined.
    pub(crate) fn read(data: &str) -> Result<(Beginning, Self), CheckpointError> {
        let (mut beginning, mut lines, mut last_digest) = (None, Vec::<String>::new(), "");
        for (number, text) in (1..).zip(data.split_inclusive(';')) {
            let damaged = |why: &str| CheckpointError::damaged(format!("part {number} {why}"));
            let version =
                text.split_once(':').and_then(|(it, rest)| Some((it.parse().ok()?, rest)));
            let (version, rest): (u32, _) = version.ok_or_else(|| damaged("has no version"))?;
            if version != VERSION {
                return Err(CheckpointError::Version(version));
            }
            let fields = rest.strip_suffix(';').and_then(|it| it.split_once(':'));
            let (claimed, body) = fields.ok_or_else(|| damaged("is cut short"))?;
            if claimed != digest(last_digest, body) {
                return Err(damaged("was changed, or does not follow the part before it"));
            }
            last_digest = claimed;
            let json = STANDARD.decode(body).ok();
            let record: Option<Record<Beginning>> =
                json.and_then(|json| serde_json::from_slice(&json).ok());
            let record = record.ok_or_else(|| damaged("cannot be read"))?;
            beginning = beginning.or(record.beginning);
            for Splice { at, removed, text } in record.splices {
                let end = at.checked_add(removed).filter(|end| *end <= lines.len());
                let end = end.ok_or_else(|| damaged("changes lines that do not exist"))?;
                lines.splice(at..end, text.split_inclusive('\n').map(String::from));
            }
        }
        let beginning =
            beginning.ok_or_else(|| CheckpointError::damaged("it has no first part"))?;
        let (state, digest) = (lines.concat(), last_digest.to_owned());
        Ok((beginning, Self { beginning: None, state, digest, total_bytes: data.len() }))
    }
}

/// JSON with a line for each value, so that a small change touches few lines.
pub(crate) fn to_lines(state: &impl Serialize) -> String {
    let (mut json, formatter) = (Vec::new(), serde_json::ser::PrettyFormatter::with_indent(b""));
    let mut serializer = serde_json::Serializer::with_formatter(&mut json, formatter);
    state.serialize(&mut serializer).expect("a turn's state has string keys");
    String::from_utf8(json).expect("JSON is UTF-8")
}

fn splices(old: &str, new: &str) -> Vec<Splice> {
    let [old, new]: [Vec<&str>; 2] = [old, new].map(|it| it.split_inclusive('\n').collect());
    let deadline = Some(Instant::now() + DIFF_TIME);
    let (mut splices, mut at) = (Vec::new(), 0);
    for change in capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline) {
        let (tag, removed, added) = change.as_tag_tuple();
        let count = added.len();
        if tag != DiffTag::Equal {
            splices.push(Splice { at, removed: removed.len(), text: new[at..at + count].concat() });
        }
        at += count;
    }
    splices
}

fn digest(previous: &str, body: &str) -> String {
    hex::encode(&Sha256::new().chain_update(previous).chain_update(body).finalize()[..8])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begun() -> Records {
        Records::new(Beginning {
            run_id: "r".into(),
            thread_id: "t".into(),
            revision: None,
            history: None,
            origin: None,
            max_steps: None,
        })
    }

    #[test]
    fn any_series_of_states_is_read_back_and_can_be_added_to() {
        let (mut records, mut data, mut seed) = (begun(), String::new(), 1_u64);
        for _ in 0..200 {
            let mut pick = |count: u64| {
                seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
                ((seed >> 33) % count) as usize
            };
            let state: String =
                (0..pick(30)).map(|_| ["a\n", "b\n", "\n", "é", "c\r"][pick(5)]).collect();
            data += &records.add(state.clone()).unwrap();
            records = Records::read(&data).unwrap().1;
            assert_eq!(records.state(), state);
        }
    }

    #[test]
    fn no_changed_byte_or_cut_record_is_taken() {
        let mut records = begun();
        let parts = ["a\nb", "a\nc", "d"].map(|state| records.add(state.into()).unwrap());
        let data = parts.concat();
        for at in 0..data.len() {
            let mut changed = data.clone().into_bytes();
            changed[at] ^= 1;
            assert!(Records::read(str::from_utf8(&changed).unwrap()).is_err(), "byte {at}");
            assert_eq!(Records::read(&data[..at]).is_ok(), data[..at].ends_with(';'), "cut {at}");
        }
        assert!(Records::read(&[&*parts[0], &parts[2]].concat()).is_err());
    }

    #[test]
    fn a_splice_past_the_end_is_damage() {
        let mut records = Records { state: "a\nb\n".into(), ..begun() };
        let refusal = Records::read(&records.add("a\n".into()).unwrap()).err().unwrap();
        assert_eq!(refusal, CheckpointError::damaged("part 1 changes lines that do not exist"));
    }

    #[test]
    fn a_record_past_the_limit_is_not_made() {
        let mut records = Records { total_bytes: MAX_TOTAL_BYTES - 1000, ..begun() };
        assert!(records.add("x".repeat(1000)).is_err());
        assert_eq!(Records::read(&records.add("y".into()).unwrap()).unwrap().1.state(), "y");
    }
}
