//! Finding threads: by page, by project, or by the start of an id.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::MetadataExt;

use jangate_protocol::jsonrpc::{INTERNAL_ERROR, RpcError};
use jangate_protocol::threads::{DamagedFile, ThreadListParams, ThreadListResult};

use super::index::{Index, Place};
use super::{EXTENSION, INDEX_FILE, Store, StoreError};

const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 200;

impl Store {
    pub(crate) fn list(&self, params: ThreadListParams) -> Result<ThreadListResult, RpcError> {
        let limit = params.limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=MAX_PAGE).contains(&limit) {
            return Err(RpcError::invalid_params(format!("limit must be from 1 to {MAX_PAGE}")));
        }
        let cursor = params.cursor.map_or(Some((i64::MAX, String::new())), |cursor| {
            let (time, file) = cursor.split_once('.')?;
            Some((time.parse().ok()?, file.to_owned()))
        });
        let cursor =
            cursor.ok_or_else(|| RpcError::invalid_params("cursor is not a nextCursor"))?;
        let failed =
            |error| RpcError::new(INTERNAL_ERROR, format!("the threads cannot be listed: {error}"));

        let mut page = ThreadListResult::default();
        let modified = match self.folder_modified() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(page),
            modified => modified.map_err(failed)?,
        };
        let mut places =
            match self.current_index(modified).and_then(|it| it.page(&cursor, limit + 1)) {
                Ok(places) => places,
                Err(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull) => {
                    self.page_without_index(&cursor).map_err(failed)?
                }
                Err(error) => {
                    page.damaged
                        .push(DamagedFile { file: INDEX_FILE.into(), error: error.to_string() });
                    self.page_without_index(&cursor).map_err(failed)?
                }
            };
        if places.len() > limit {
            places.truncate(limit);
            page.next_cursor = places.last().map(|(time, file)| format!("{time}.{file}"));
        }
        for (_, file) in places {
            match self.open_file(&file) {
                Ok(thread) => page.threads.push(thread.outline.summary()),
                Err(StoreError::Damaged(error)) => page.damaged.push(DamagedFile { file, error }),
                Err(StoreError::Io(error)) => {
                    page.damaged.push(DamagedFile { file, error: error.to_string() })
                }
                Err(StoreError::Unknown | StoreError::Busy) => {}
            }
        }
        Ok(page)
    }

    /// The id of the newest thread whose id starts with `prefix`, in any project unless one is given.
    pub(crate) fn latest(&self, prefix: &str, project: Option<&str>) -> Option<String> {
        let index = self.current_index(self.folder_modified().ok()?).ok()?;
        let file = index.latest(prefix, project).ok()??;
        Some(self.open_file(&file).ok()?.outline.header.thread_id)
    }

    /// Looks through the folder only if something other than a runtime has added or removed a file.
    fn current_index(&self, modified: i64) -> rusqlite::Result<Index> {
        let mut index = self.index()?;
        if !index.is_current(modified)? {
            index.catch_up(modified, || self.files().ok(), |file| self.describe(file))?;
        }
        Ok(index)
    }

    fn page_without_index(&self, cursor: &Place) -> io::Result<Vec<Place>> {
        let places = self.files()?.into_iter().map(|file| (self.describe(&file).0, file));
        let mut places: Vec<Place> = places.filter(|place| place < cursor).collect();
        places.sort_unstable_by(|a, b| b.cmp(a));
        Ok(places)
    }

    fn files(&self) -> io::Result<HashSet<String>> {
        let mut files = HashSet::new();
        for entry in self.folder().read_dir()? {
            files.extend(
                entry?.file_name().into_string().ok().filter(|name| name.ends_with(EXTENSION)),
            );
        }
        Ok(files)
    }

    /// The time of its last use, and its project.
    fn describe(&self, file: &str) -> (i64, String) {
        match self.open_file(file) {
            Ok(thread) => (thread.outline.commit.updated_at as i64, thread.outline.commit.project),
            Err(_) => {
                let seconds = self.folder().join(file).metadata().map_or(0, |file| file.mtime());
                (seconds.saturating_mul(1000), String::new())
            }
        }
    }
}
