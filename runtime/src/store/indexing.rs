//! Keeps the index in step with the threads' files, and builds it again when it is lost.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use jangate_protocol::excerpt;
use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};

use super::index::{Description, Exchange, FolderChange, Index, MemoryChange, Remembered};
use super::{Commit, EXTENSION, FileError, INDEX_FILE, REPLACEMENT, Store, ThreadError, file_name};
use crate::history::Entry;

const MAX_QUESTION_BYTES: usize = 500;
const MAX_ANSWER_BYTES: usize = 1500;

impl Store {
    /// A damaged index is replaced by an empty one, which fills when it is next brought up to date.
    pub(super) fn with_index<T>(
        &self,
        work: impl Fn(&mut Index) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        let path = self.root.join(INDEX_FILE);
        let attempt = || {
            // SQLite would make it readable by everyone.
            if !path.exists() {
                let _ = File::options().write(true).create_new(true).mode(0o600).open(&path);
            }
            work(&mut Index::open(&path, |stored| self.project_name(stored))?)
        };
        match attempt() {
            Err(error)
                if matches!(error.sqlite_error_code(), Some(NotADatabase | DatabaseCorrupt))
                    && fs::remove_file(&path).is_ok() =>
            {
                attempt()
            }
            outcome => outcome,
        }
    }

    pub(super) fn with_current_index<T>(
        &self,
        work: impl Fn(&Index) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        self.with_index(|index| self.bring_up_to_date(index).and_then(|()| work(index)))
    }

    /// Looks through the folder only if something other than a save has added or removed a file.
    fn bring_up_to_date(&self, index: &mut Index) -> rusqlite::Result<()> {
        if let Ok(modified) = self.folder_modified()
            && !index.knows_folder(modified)?
        {
            index.compare_folder(modified, || self.files().ok())?;
        }
        let mut stale = index.stale_files()?;
        stale.retain(|file| {
            let has_turn = !matches!(self.open_file(file), Err(FileError::Missing));
            if !has_turn {
                self.clear_abandoned(file);
            }
            has_turn
        });
        if stale.is_empty() { Ok(()) } else { index.reindex(&stale, |file| self.describe(file)) }
    }

    /// A failure here does not fail the save. `thread/list` reports an index that cannot be used.
    pub(super) fn note_saved(
        &self,
        file: &str,
        commit: &Commit,
        memory: &MemoryChange,
        folder: Option<FolderChange>,
    ) {
        let (place, project) =
            ((commit.updated_at as i64, file.to_owned()), self.project_name(&commit.project));
        let _ = self.with_index(|index| {
            index.saved(&place, &project, memory, folder)?;
            self.bring_up_to_date(index)
        });
    }

    /// Earlier questions and answers of the project, from other threads than `id`.
    pub(super) fn recall(
        &self,
        project: &str,
        id: &str,
        text: &str,
        limit: u32,
    ) -> Result<Vec<Remembered>, ThreadError> {
        if !self.folder().exists() {
            return Ok(Vec::new());
        }
        let (project, text) = (self.project_name(project), excerpt(text, MAX_QUESTION_BYTES));
        let recalled =
            self.with_current_index(|index| index.recall(&project, &file_name(id), &text, limit));
        recalled.map_err(ThreadError::Index)
    }

    pub(super) fn remembered(
        &self,
        project: &str,
        rows: &[i64],
    ) -> Result<Vec<Remembered>, ThreadError> {
        if !self.folder().exists() {
            return Ok(Vec::new());
        }
        let project = self.project_name(project);
        self.with_current_index(|index| index.remembered(&project, rows))
            .map_err(ThreadError::Index)
    }

    /// The names of the threads' files.
    pub(super) fn files(&self) -> io::Result<HashSet<String>> {
        let mut files = HashSet::new();
        for entry in self.folder().read_dir()? {
            let Ok(name) = entry?.file_name().into_string() else { continue };
            match name.strip_suffix(REPLACEMENT) {
                Some(replaced) => self.clear_abandoned(replaced),
                None => files.extend(name.ends_with(EXTENSION).then_some(name)),
            }
        }
        Ok(files)
    }

    /// When the thread was last used. For a damaged one, that is the file's modification time.
    pub(super) fn last_used(&self, file: &str) -> i64 {
        match self.open_file(file) {
            Ok(thread) => thread.outline.commit.updated_at as i64,
            Err(_) => {
                self.folder().join(file).metadata().map_or(0, |it| it.mtime()).saturating_mul(1000)
            }
        }
    }

    /// What to index of `file`. `None` if it has no turn yet.
    fn describe(&self, file: &str) -> Option<Description> {
        let (project, revision, exchanges) = match self.open_file(file) {
            Err(FileError::Missing) => return None,
            Err(_) => Default::default(),
            Ok(thread) => {
                let exchanges = thread.contents().map(|contents| {
                    self.exchanges(
                        0,
                        contents
                            .entries(0)
                            .map_while(Result::ok)
                            .map(|(entry, _)| Cow::Owned(entry)),
                    )
                });
                let Commit { project, revision, .. } = &thread.outline.commit;
                (self.project_name(project), revision.clone(), exchanges.unwrap_or_default())
            }
        };
        Some(Description { updated_at: self.last_used(file), project, revision, exchanges })
    }

    /// The questions and answers for project memory among `entries`, which start at the position `first`.
    pub(super) fn exchanges<'a>(
        &self,
        first: usize,
        entries: impl Iterator<Item = Cow<'a, Entry>>,
    ) -> Vec<Exchange> {
        let (mut exchanges, mut question) = (Vec::new(), String::new());
        for (position, entry) in (first..).zip(entries) {
            if let Some(asked) = entry.question() {
                question = excerpt(&asked.text(), MAX_QUESTION_BYTES);
            } else if let Some(answer) = entry.answer()
                && let (Some(project), Some(said)) = (&answer.remembered_in, &answer.content)
            {
                let (project, answer) =
                    (self.project_name(project), excerpt(&said.text(), MAX_ANSWER_BYTES));
                exchanges.push(Exchange { project, position, question: question.clone(), answer });
            }
        }
        exchanges
    }
}
