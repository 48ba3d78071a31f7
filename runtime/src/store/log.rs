//! One thread's file: JSON lines that are only ever appended to. An edit makes a new file.
//!
//! A header is followed by batches of records, and a `commit` ends each batch. What follows the
//! last commit was cut short by a crash: readers skip it, and the next writer replaces it.

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{FileError, version_1};
use crate::history::{Body, Entry, History, LaterCalls, Summary};

const VERSION: u32 = 2;
const HEADER_START: &[u8] = br#"{"jangateThread":"#;
const MESSAGE_START: &[u8] = br#"{"message":"#;
const COMMIT_START: &[u8] = b"\n{\"commit\":";
const MAX_LINE_BYTES: u64 = 512 << 20;
const SCAN_BYTES: u64 = 8192;
const WRITE_BYTES: usize = 64 * 1024;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Header {
    jangate_thread: u32,
    pub(super) thread_id: String,
    pub(super) created_at: u64,
}

impl Header {
    pub(super) fn new(thread_id: &str, created_at: u64) -> Self {
        Self { jangate_thread: VERSION, thread_id: thread_id.into(), created_at }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Commit {
    pub(super) title: String,
    pub(super) model: String,
    pub(super) project: String,
    pub(super) updated_at: u64,
    pub(super) turns: u64,
    /// Changes whenever the history does.
    pub(super) revision: String,
    /// Set if the batch holds the turn of a run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) run: Option<Box<EndedRun>>,
}

/// All that a host is told of a run that it continues after its turn was saved.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct EndedRun {
    pub(crate) id: String,
    /// The store does not read it.
    pub(crate) outcome: Box<RawValue>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) backup_thread_id: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Record<'a> {
    /// Forget all but this many messages. Only version 1 wrote it.
    Keep(usize),
    Options(Cow<'a, Map<String, Value>>),
    Message(Cow<'a, RawValue>),
    LaterCalls(Cow<'a, LaterCalls>),
    Summary(Cow<'a, Summary>),
    Commit(Commit),
}

/// A message's line. [`Record`] leaves its content unread, since that differs by version.
#[derive(Serialize, Deserialize)]
struct MessageLine<E> {
    message: E,
}

/// What one save adds.
#[derive(Default)]
pub(super) struct Batch<'a> {
    pub(super) options: Option<&'a Map<String, Value>>,
    /// The position of the first of `entries`.
    pub(super) first: usize,
    pub(super) entries: &'a [Entry],
    pub(super) later_calls: &'a [LaterCalls],
    pub(super) summary: Option<&'a Summary>,
    pub(super) commit: Commit,
}

/// A file's header and last commit. Reading it costs the same for a thread of any length.
#[derive(Clone)]
pub(super) struct Outline {
    pub(super) header: Header,
    pub(super) commit: Commit,
    pub(super) modified: Option<SystemTime>,
    /// Where the last commit ends.
    end: u64,
}

impl Outline {
    /// An older file is read as it is, and replaced at its next save.
    pub(super) fn is_current_version(&self) -> bool {
        self.header.jangate_thread == VERSION
    }
}

struct Lines<'a> {
    reader: BufReader<&'a File>,
    position: u64,
    /// Holds what there is of an unfinished last line, too.
    line: Vec<u8>,
}

impl<'a> Lines<'a> {
    fn from(mut file: &'a File, position: u64) -> Result<Self, FileError> {
        file.seek(SeekFrom::Start(position))?;
        Ok(Self { reader: BufReader::new(file), position, line: Vec::new() })
    }

    /// Reads the next whole line, and returns its place in the file.
    fn advance(&mut self) -> Result<Option<Range<u64>>, FileError> {
        self.line.clear();
        let start = self.position;
        self.position +=
            (&mut self.reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut self.line)? as u64;
        if self.position - start == MAX_LINE_BYTES {
            return Err(unreadable(start));
        }
        Ok(self.line.ends_with(b"\n").then_some(start..self.position))
    }

    fn record(&self) -> Result<Record<'static>, FileError> {
        serde_json::from_slice(&self.line)
            .map_err(|_| unreadable(self.position - self.line.len() as u64))
    }
}

fn unreadable(position: u64) -> FileError {
    FileError::Damaged(format!("the line at byte {position} cannot be read"))
}

/// `None` if nothing was ever committed.
pub(super) fn outline(file: &File) -> Result<Option<Outline>, FileError> {
    let mut lines = Lines::from(file, 0)?;
    let Some(first) = lines.advance()? else {
        let is_torn = lines.line.iter().zip(HEADER_START).all(|(read, due)| read == due);
        return if is_torn { Ok(None) } else { Err(unreadable(0)) };
    };
    let header: Value = serde_json::from_slice(&lines.line).map_err(|_| unreadable(0))?;
    if let Some(version) =
        header["jangateThread"].as_u64().filter(|it| !(1..=VERSION.into()).contains(it))
    {
        return Err(FileError::Damaged(format!(
            "its format is version {version}, and this build reads up to {VERSION}"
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

fn find_last_commit(file: &File, mut before: u64) -> Result<Option<u64>, FileError> {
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
pub(super) struct Contents<'a> {
    file: &'a File,
    outline: &'a Outline,
    pub(super) options: Map<String, Value>,
    places: Vec<Range<u64>>,
    later_calls: Vec<LaterCalls>,
    summaries: Vec<Summary>,
    /// Those that were saved since the last edit, which starts a new file.
    pub(super) runs: Vec<EndedRun>,
}

impl<'a> Contents<'a> {
    pub(super) fn scan(file: &'a File, outline: &'a Outline) -> Result<Self, FileError> {
        let mut contents = Self {
            file,
            outline,
            options: Map::new(),
            places: Vec::new(),
            later_calls: Vec::new(),
            summaries: Vec::new(),
            runs: Vec::new(),
        };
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
                Record::LaterCalls(later) if later.question >= contents.len() => {
                    return Err(unreadable(place.start));
                }
                Record::LaterCalls(later) => contents.later_calls.push(later.into_owned()),
                Record::Commit(commit) => contents.runs.extend(commit.run.map(|run| *run)),
            }
        }
        Ok(contents)
    }

    pub(super) fn len(&self) -> usize {
        self.places.len()
    }

    pub(super) fn keep(&mut self, count: usize) {
        self.places.truncate(count);
        self.later_calls.retain(|later| later.question < count);
        self.summaries.retain(|summary| summary.survives_keeping(count));
    }

    fn line(&self, place: &Range<u64>) -> Result<Vec<u8>, FileError> {
        let mut line = vec![0; (place.end - place.start) as usize];
        self.file.read_exact_at(&mut line, place.start)?;
        Ok(line)
    }

    /// The entries from `offset` on, each read when it is reached, and the size of its line.
    pub(super) fn entries(
        &self,
        offset: usize,
    ) -> impl Iterator<Item = Result<(Entry, usize), FileError>> {
        self.places.iter().enumerate().skip(offset).map(|(position, place)| {
            let line = self.line(place)?;
            let entry = match self.outline.is_current_version() {
                true => serde_json::from_slice(&line).ok().map(|MessageLine { message }| message),
                false => version_1::entry(&line, position, &self.outline.commit.project),
            };
            let mut entry = entry.ok_or_else(|| unreadable(place.start))?;
            if let Body::Input(input) = &mut entry.body {
                let later = self.later_calls.iter().filter(|later| later.question == position);
                input.earlier_calls.extend(later.flat_map(|later| later.calls.clone()));
            }
            Ok((entry, line.len()))
        })
    }

    /// What a model is shown: the last summary, and the entries that it does not cover.
    pub(super) fn history(&self) -> Result<History, FileError> {
        let summary = self.summaries.last().cloned();
        let first = summary.as_ref().map_or(0, |summary| summary.covers);
        let entries = self.entries(first).map(|read| read.map(|(entry, _)| entry));
        Ok(History { first, entries: entries.collect::<Result<_, _>>()?, summary })
    }

    fn copy_to(&self, file: &mut impl Write) -> Result<(), FileError> {
        add(file, &Record::Options(Cow::Borrowed(&self.options)))?;
        if self.outline.is_current_version() {
            self.places
                .iter()
                .try_for_each(|place| Ok::<_, FileError>(file.write_all(&self.line(place)?)?))?;
            self.later_calls
                .iter()
                .try_for_each(|it| add(file, &Record::LaterCalls(Cow::Borrowed(it))))?;
        } else {
            self.entries(0).try_for_each(|read| add(file, &MessageLine { message: read?.0 }))?;
        }
        self.summaries.iter().try_for_each(|it| add(file, &Record::Summary(Cow::Borrowed(it))))
    }
}

fn add(file: &mut impl Write, line: &impl Serialize) -> Result<(), FileError> {
    serde_json::to_writer(&mut *file, line).map_err(std::io::Error::from)?;
    Ok(file.write_all(b"\n")?)
}

/// Starts the file, with what is in `source` and then `batch`. It is on disk when this returns.
pub(super) fn begin(
    file: &File,
    header: Header,
    source: Option<&Contents>,
    batch: &Batch,
) -> Result<Outline, FileError> {
    write(file, header.clone(), 0, batch, |file| {
        add(file, &header)?;
        source.map_or(Ok(()), |source| source.copy_to(file))
    })
}

/// Adds one batch after `outline`, which is of this version. It is on disk when this returns.
pub(super) fn append(file: &File, outline: &Outline, batch: &Batch) -> Result<Outline, FileError> {
    write(file, outline.header.clone(), outline.end, batch, |_| Ok(()))
}

fn write(
    mut file: &File,
    header: Header,
    start: u64,
    batch: &Batch,
    before_batch: impl FnOnce(&mut BufWriter<&File>) -> Result<(), FileError>,
) -> Result<Outline, FileError> {
    if file.metadata()?.len() != start {
        file.set_len(start)?;
    }
    file.seek(SeekFrom::Start(start))?;
    let write_all = || {
        let writer = &mut BufWriter::with_capacity(WRITE_BYTES, file);
        before_batch(writer)?;
        batch.options.iter().try_for_each(|it| add(writer, &Record::Options(Cow::Borrowed(it))))?;
        batch.entries.iter().try_for_each(|message| add(writer, &MessageLine { message }))?;
        batch
            .later_calls
            .iter()
            .try_for_each(|it| add(writer, &Record::LaterCalls(Cow::Borrowed(it))))?;
        batch.summary.iter().try_for_each(|it| add(writer, &Record::Summary(Cow::Borrowed(it))))?;
        add(writer, &Record::Commit(batch.commit.clone()))?;
        writer.flush()?;
        Ok::<_, FileError>(file.sync_data()?)
    };
    write_all().inspect_err(|_| drop(file.set_len(start)))?;
    let metadata = file.metadata()?;
    Ok(Outline {
        header,
        commit: batch.commit.clone(),
        end: metadata.len(),
        modified: metadata.modified().ok(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add_turn(file: &File, text: &str) -> u64 {
        let entry = Entry { id: "m".into(), ..Entry::input(text.into(), None) };
        let batch = Batch { entries: &[entry], ..Batch::default() };
        match outline(file).unwrap() {
            Some(before) => append(file, &before, &batch).unwrap().end,
            None => begin(file, Header::new("t", 0), None, &batch).unwrap().end,
        }
    }

    fn texts(file: &File) -> Vec<String> {
        let outline = outline(file).unwrap().unwrap();
        let history = Contents::scan(file, &outline).unwrap().history().unwrap();
        history.entries.iter().map(|it| it.question().unwrap().text()).collect()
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
            assert!(matches!(outline(&file), Err(FileError::Damaged(_))));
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
