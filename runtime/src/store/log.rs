//! One thread's file: JSON lines that are only ever appended to.
//!
//! A header is followed by batches of records, and a `commit` ends each batch. What follows the
//! last commit was cut short by a crash: readers skip it, and the next writer replaces it.

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use jangate_protocol::event::Message;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::StoreError;
use crate::history::{History, Summary};

const VERSION: u32 = 1;
const HEADER_START: &[u8] = br#"{"jangateThread":"#;
const MESSAGE_START: &[u8] = br#"{"message":"#;
const COMMIT_START: &[u8] = b"\n{\"commit\":";
const MAX_LINE_BYTES: u64 = 512 << 20;
const SCAN_BYTES: u64 = 8192;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Header {
    jangate_thread: u32,
    pub(crate) thread_id: String,
    pub(crate) created_at: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Commit {
    pub(crate) title: String,
    pub(crate) model: String,
    pub(crate) project: String,
    pub(crate) updated_at: u64,
    pub(crate) turns: u64,
    /// Changes whenever the history does.
    pub(crate) revision: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Record<'a> {
    /// Forget all but this many messages.
    Keep(usize),
    Options(Cow<'a, Map<String, Value>>),
    Message(Cow<'a, Message>),
    Summary(Cow<'a, Summary>),
    Commit(Commit),
}

/// What the two ends of a file say. Reading it costs the same for a thread of any length.
#[derive(Clone)]
pub(crate) struct Outline {
    pub(crate) header: Header,
    pub(crate) commit: Commit,
    pub(crate) modified: Option<SystemTime>,
    /// Where the last commit ends.
    end: u64,
}

struct Lines<'a> {
    reader: BufReader<&'a File>,
    position: u64,
    /// Holds what there is of an unfinished last line, too.
    line: Vec<u8>,
}

impl<'a> Lines<'a> {
    fn from(mut file: &'a File, position: u64) -> Result<Self, StoreError> {
        file.seek(SeekFrom::Start(position))?;
        Ok(Self { reader: BufReader::new(file), position, line: Vec::new() })
    }

    /// Reads the next whole line, and returns its place in the file.
    fn advance(&mut self) -> Result<Option<Range<u64>>, StoreError> {
        self.line.clear();
        let start = self.position;
        self.position +=
            (&mut self.reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut self.line)? as u64;
        if self.position - start == MAX_LINE_BYTES {
            return Err(unreadable(start));
        }
        Ok(self.line.ends_with(b"\n").then_some(start..self.position))
    }

    fn record(&self) -> Result<Record<'static>, StoreError> {
        serde_json::from_slice(&self.line)
            .map_err(|_| unreadable(self.position - self.line.len() as u64))
    }
}

fn unreadable(position: u64) -> StoreError {
    StoreError::Damaged(format!("the line at byte {position} cannot be read"))
}

/// `None` if nothing was ever committed.
pub(super) fn outline(file: &File) -> Result<Option<Outline>, StoreError> {
    let mut lines = Lines::from(file, 0)?;
    let Some(first) = lines.advance()? else {
        let is_torn = lines.line.iter().zip(HEADER_START).all(|(read, due)| read == due);
        return if is_torn { Ok(None) } else { Err(unreadable(0)) };
    };
    let header: Value = serde_json::from_slice(&lines.line).map_err(|_| unreadable(0))?;
    if let Some(version) = header["jangateThread"].as_u64().filter(|it| *it != u64::from(VERSION)) {
        return Err(StoreError::Damaged(format!(
            "its format is version {version}, and this build reads {VERSION}"
        )));
    }
    let header: Header = serde_json::from_value(header).map_err(|_| unreadable(0))?;

    let metadata = file.metadata()?;
    let mut before = metadata.len();
    loop {
        let start = find_last_commit(file, before)?;
        let (mut lines, mut last) = (Lines::from(file, start.unwrap_or(first.end))?, None);
        // Whole lines past the commit are read too, so that damage is not mistaken for a crash.
        while let Some(place) = lines.advance()? {
            if let Record::Commit(commit) = lines.record()? {
                last = Some((commit, place.end));
            }
        }
        let is_torn = serde_json::from_slice::<IgnoredAny>(&lines.line)
            .map_or_else(|it| it.is_eof(), |_| lines.line.ends_with(b"}"));
        if !is_torn || !matches!(lines.line.first(), None | Some(b'{')) {
            return Err(unreadable(lines.position - lines.line.len() as u64));
        }
        match (last, start) {
            (Some((commit, end)), _) => {
                return Ok(Some(Outline {
                    header,
                    commit,
                    end,
                    modified: metadata.modified().ok(),
                }));
            }
            (None, Some(torn)) => before = torn,
            (None, None) => return Ok(None),
        }
    }
}

fn find_last_commit(file: &File, mut before: u64) -> Result<Option<u64>, StoreError> {
    let mut window = [0; SCAN_BYTES as usize];
    loop {
        let start = before.saturating_sub(SCAN_BYTES);
        let read = file.read_at(&mut window[..(before - start) as usize], start)?;
        if let Some(at) =
            window[..read].windows(COMMIT_START.len()).rposition(|it| it == COMMIT_START)
        {
            return Ok(Some(start + at as u64 + 1));
        }
        if start == 0 {
            return Ok(None);
        }
        before = start + COMMIT_START.len() as u64;
    }
}

/// Where a thread's messages are, so that only those which are needed get loaded.
pub(crate) struct Contents<'a> {
    file: &'a File,
    pub(crate) options: Map<String, Value>,
    places: Vec<Range<u64>>,
    summaries: Vec<Summary>,
}

impl<'a> Contents<'a> {
    pub(super) fn scan(file: &'a File, outline: &Outline) -> Result<Self, StoreError> {
        let mut contents =
            Self { file, options: Map::new(), places: Vec::new(), summaries: Vec::new() };
        let mut lines = Lines::from(file, 0)?;
        lines.advance()?;
        while let Some(place) = lines.advance()?.filter(|place| place.end <= outline.end) {
            if lines.line.starts_with(MESSAGE_START) {
                contents.places.push(place);
                continue;
            }
            match lines.record()? {
                Record::Keep(count) => contents.keep(count),
                Record::Options(options) => contents.options = options.into_owned(),
                Record::Message(_) => contents.places.push(place),
                Record::Summary(summary) if summary.covers > contents.len() => {
                    return Err(unreadable(place.start));
                }
                Record::Summary(summary) => contents.summaries.push(summary.into_owned()),
                Record::Commit(_) => {}
            }
        }
        Ok(contents)
    }

    pub(crate) fn len(&self) -> usize {
        self.places.len()
    }

    pub(crate) fn keep(&mut self, count: usize) {
        self.places.truncate(count);
        self.summaries.retain(|summary| summary.survives_keeping(count));
    }

    /// The messages from `offset` on, until there are `limit` or they hold `max_bytes`.
    pub(crate) fn messages(
        &self,
        offset: usize,
        limit: usize,
        max_bytes: u64,
    ) -> Result<Vec<Message>, StoreError> {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        for place in self.places.iter().skip(offset).take(limit) {
            if bytes >= max_bytes {
                break;
            }
            let mut line = vec![0; (place.end - place.start) as usize];
            self.file.read_exact_at(&mut line, place.start)?;
            let Ok(Record::Message(message)) = serde_json::from_slice(&line) else {
                return Err(unreadable(place.start));
            };
            bytes += line.len() as u64;
            messages.push(message.into_owned());
        }
        Ok(messages)
    }

    /// What a model is shown: the last summary, and the messages that it does not cover.
    pub(crate) fn history(&self) -> Result<History, StoreError> {
        let summary = self.summaries.last().cloned();
        let first = summary.as_ref().map_or(0, |summary| summary.covers);
        Ok(History { first, messages: self.messages(first, usize::MAX, u64::MAX)?, summary })
    }
}

/// Adds one batch after `outline`, or starts the file. It is on disk when this returns.
pub(super) fn append(
    file: &File,
    thread_id: &str,
    outline: Option<&Outline>,
    records: &[Record],
    commit: Commit,
) -> Result<Outline, StoreError> {
    fn add(bytes: &mut Vec<u8>, line: &impl Serialize) -> std::io::Result<()> {
        serde_json::to_writer(&mut *bytes, line)?;
        bytes.push(b'\n');
        Ok(())
    }
    let mut bytes = Vec::new();
    let (header, start) = match outline {
        Some(outline) => (outline.header.clone(), outline.end),
        None => {
            let header = Header {
                jangate_thread: VERSION,
                thread_id: thread_id.into(),
                created_at: commit.updated_at,
            };
            add(&mut bytes, &header)?;
            (header, 0)
        }
    };
    records.iter().try_for_each(|record| add(&mut bytes, record))?;
    add(&mut bytes, &Record::Commit(commit.clone()))?;
    if file.metadata()?.len() != start {
        file.set_len(start)?;
    }
    if let Err(error) = file.write_all_at(&bytes, start).and_then(|()| file.sync_data()) {
        let _ = file.set_len(start);
        return Err(error.into());
    }
    Ok(Outline {
        header,
        commit,
        end: start + bytes.len() as u64,
        modified: file.metadata()?.modified().ok(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add_turn(file: &File, text: &str) -> u64 {
        let said = Record::Message(Cow::Owned(Message::User { content: text.into() }));
        let before = outline(file).unwrap();
        append(file, "t", before.as_ref(), &[said], Commit::default()).unwrap().end
    }

    fn texts(file: &File) -> Vec<String> {
        let history =
            Contents::scan(file, &outline(file).unwrap().unwrap()).unwrap().history().unwrap();
        let text = |message| match message {
            Message::User { content } => content.text(),
            other => panic!("{other:?}"),
        };
        history.messages.into_iter().map(text).collect()
    }

    #[test]
    fn a_file_cut_at_any_byte_keeps_its_whole_turns_and_takes_another() {
        let (whole, cut) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
        let turns = ["one", "é\n{\"commit\":", "three"];
        let ends = turns.map(|text| add_turn(&whole, text));
        let mut bytes = vec![0; ends[2] as usize];
        whole.read_exact_at(&mut bytes, 0).unwrap();
        for length in 0..=ends[2] {
            cut.set_len(0).unwrap();
            cut.write_all_at(&bytes[..length as usize], 0).unwrap();
            add_turn(&cut, "next");
            let kept = ends.iter().filter(|end| **end <= length).count();
            assert_eq!(texts(&cut), [&turns[..kept], &["next"]].concat(), "cut at {length}");
        }
    }

    #[test]
    fn an_end_that_no_crash_could_have_left_is_damage() {
        for (from_end, bytes) in [(1, &b" "[..]), (60, &[0; 60])] {
            let file = tempfile::tempfile().unwrap();
            file.write_all_at(bytes, add_turn(&file, "one") - from_end).unwrap();
            assert!(matches!(outline(&file), Err(StoreError::Damaged(_))));
        }
    }

    #[test]
    fn a_commit_is_found_behind_a_torn_batch_of_any_length() {
        let file = tempfile::tempfile().unwrap();
        let end = add_turn(&file, "one");
        for torn in SCAN_BYTES - 150..SCAN_BYTES + 20 {
            file.write_all_at(format!("{{\"{}", "x".repeat(torn as usize)).as_bytes(), end)
                .unwrap();
            assert_eq!(outline(&file).unwrap().unwrap().end, end);
        }
    }
}
