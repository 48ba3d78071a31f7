//! Finding threads: by page, by project, or by the start of an id.

use std::io;

use jangate_protocol::threads::{DamagedFile, ThreadListParams, ThreadListResult};

use super::index::{Place, lacks_room};
use super::{FileError, INDEX_FILE, Store, ThreadError};

const DEFAULT_PAGE: usize = 50;
pub(super) const MAX_PAGE: usize = 200;

impl Store {
    pub(super) fn list(&self, params: ThreadListParams) -> Result<ThreadListResult, ThreadError> {
        let limit = params.limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=MAX_PAGE).contains(&limit) {
            return Err(ThreadError::InvalidLimit);
        }
        let cursor = params.cursor.map_or(Some((i64::MAX, String::new())), |cursor| {
            let (time, file) = cursor.split_once('.')?;
            Some((time.parse().ok()?, file.to_owned()))
        });
        let cursor = cursor.ok_or(ThreadError::InvalidCursor)?;
        let failed = ThreadError::Unlistable;

        let mut page = ThreadListResult::default();
        if !self.folder().try_exists().map_err(failed)? {
            return Ok(page);
        }
        let mut places = match self.with_current_index(|index| index.page(&cursor, limit + 1)) {
            Ok(places) => places,
            Err(error) if lacks_room(&error) => self.page_without_index(&cursor).map_err(failed)?,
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
                Err(FileError::Damaged(error)) => page.damaged.push(DamagedFile { file, error }),
                Err(FileError::Io(error)) => {
                    page.damaged.push(DamagedFile { file, error: error.to_string() })
                }
                Err(FileError::Missing | FileError::Busy) => {}
            }
        }
        Ok(page)
    }

    /// The id of the newest thread whose id starts with `prefix`, in any project unless one is given.
    pub(super) fn latest(
        &self,
        prefix: &str,
        project: Option<&str>,
    ) -> Result<Option<String>, ThreadError> {
        if !self.folder().exists() {
            return Ok(None);
        }
        let project = project.map(|path| self.project_name(path));
        let file = self.with_current_index(|index| index.latest(prefix, project.as_deref()));
        let Some(file) = file.map_err(ThreadError::Index)? else {
            return Ok(None);
        };
        let thread = self.open_file(&file).map_err(|error| error.in_file(&file))?;
        Ok(Some(thread.outline.header.thread_id))
    }

    fn page_without_index(&self, cursor: &Place) -> io::Result<Vec<Place>> {
        let places = self.files()?.into_iter().map(|file| (self.last_used(&file), file));
        let mut places: Vec<Place> = places.filter(|place| place < cursor).collect();
        places.sort_unstable_by(|a, b| b.cmp(a));
        Ok(places)
    }
}
