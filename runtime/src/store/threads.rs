//! What can be done with a user's saved threads, without a session on them.

use std::path::PathBuf;

use jangate_protocol::content::{Content, Part, digest};
use jangate_protocol::threads::{
    ThreadListParams, ThreadListResult, ThreadReadParams, ThreadReadResult, ThreadSummary,
};
use tokio::sync::watch;

use super::log::{Batch, Commit};
use super::{FileError, Remembered, SavedOptions, Snapshots, Store, ThreadError, off_thread};

const PAGE_BYTES: usize = 8 * 1024 * 1024;
pub(super) const MAX_TITLE_BYTES: usize = 512;

/// The home folder in which this process's user keeps their threads.
#[derive(Clone)]
pub(crate) struct Home {
    path: Option<PathBuf>,
    stores: watch::Sender<()>,
}

impl Home {
    pub(crate) fn new(path: Option<PathBuf>) -> Self {
        Self { path, stores: watch::Sender::new(()) }
    }

    /// Call this at each use: the gateway links `.local/share` to the user's own state only when it
    /// leases the process.
    pub(crate) fn threads(&self) -> Result<Threads, ThreadError> {
        let home = self.path.as_deref().ok_or(ThreadError::NoHome)?;
        let share = home.join(".local/share");
        let owner = jangate_os::real_path(&share).ancestors().nth(2).unwrap_or(home).to_owned();
        Ok(Threads(Store { root: share.join("jangate"), owner, _in_use: self.stores.subscribe() }))
    }

    /// Work on another thread goes on when its caller is cancelled. Drop all sessions and then call
    /// this, so that the process does not exit in the middle of a change.
    pub(crate) async fn wait_until_unused(&self) {
        self.stores.closed().await;
    }
}

#[derive(Clone)]
pub(crate) struct Threads(pub(super) Store);

impl Threads {
    /// The name that project memory gives the project at `path`.
    pub(crate) fn project_name(&self, path: &str) -> String {
        self.0.project_name(path)
    }

    pub(crate) async fn list(
        self,
        params: ThreadListParams,
    ) -> Result<ThreadListResult, ThreadError> {
        off_thread(move || self.0.list(params)).await
    }

    /// The id of the newest thread whose id starts with `prefix`, in any project unless one is given.
    pub(crate) async fn latest(
        self,
        prefix: String,
        project: Option<String>,
    ) -> Result<Option<String>, ThreadError> {
        off_thread(move || self.0.latest(&prefix, project.as_deref())).await
    }

    /// The project's earlier questions and answers that best match `text`, from threads other than `id`.
    pub(crate) async fn recall(
        self,
        project: String,
        id: String,
        text: String,
        limit: u32,
    ) -> Result<Vec<Remembered>, ThreadError> {
        off_thread(move || self.0.recall(&project, &id, &text, limit)).await
    }

    /// The exchanges that [`Self::recall`] gave as these rows, or whatever has the rows now.
    pub(crate) async fn remembered(
        self,
        project: String,
        rows: Vec<i64>,
    ) -> Result<Vec<Remembered>, ThreadError> {
        off_thread(move || self.0.remembered(&project, &rows)).await
    }

    pub(crate) async fn read(
        self,
        params: ThreadReadParams,
    ) -> Result<ThreadReadResult, ThreadError> {
        self.on_thread(params.thread_id.clone(), move |store, _| store.read(&params)).await
    }

    /// The options of the thread's last turn.
    pub(crate) async fn options(self, id: String) -> Result<SavedOptions, ThreadError> {
        self.on_thread(id, Store::options).await
    }

    pub(crate) async fn rename(
        self,
        id: String,
        title: &str,
    ) -> Result<ThreadSummary, ThreadError> {
        let title = title.trim().to_owned();
        if !(1..=MAX_TITLE_BYTES).contains(&title.len()) || title.contains(char::is_control) {
            return Err(ThreadError::InvalidTitle);
        }
        self.on_thread(id, |store, id| store.rename(id, title)).await
    }

    pub(crate) async fn delete(self, id: String) -> Result<(), ThreadError> {
        let delete = |store: &Store, id: &str| {
            let deleted = store.delete(id);
            // A turn that was never saved can have shared files too.
            if let Ok(()) | Err(FileError::Missing) = deleted {
                Snapshots::beside_threads(&store.root, Some(id.into())).remove_own()?;
            }
            deleted
        };
        self.on_thread(id, delete).await
    }

    async fn on_thread<T: Send + 'static>(
        self,
        id: String,
        work: impl FnOnce(&Store, &str) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T, ThreadError> {
        off_thread(move || work(&self.0, &id).map_err(|error| error.about(&id))).await
    }
}

impl Store {
    fn options(&self, id: &str) -> Result<SavedOptions, FileError> {
        let thread = self.open(id)?;
        let mut params = thread.contents()?.options;
        let Commit { model, mut project, .. } = thread.outline.commit;
        // A project inside the user's folder moves with that folder.
        if let Some(rest) = project.strip_prefix("~/") {
            let cwd: PathBuf = self.owner.join(rest).components().collect();
            project = cwd.to_string_lossy().into();
            params.insert("cwd".into(), project.clone().into());
        }
        Ok(SavedOptions { params: params.into(), model, project })
    }

    fn read(&self, params: &ThreadReadParams) -> Result<ThreadReadResult, FileError> {
        let thread = self.open(&params.thread_id)?;
        let contents = thread.contents()?;
        let (mut messages, mut bytes) = (Vec::new(), 0);
        let mut entries = contents.entries(params.offset).take(params.limit.unwrap_or(usize::MAX));
        while bytes < PAGE_BYTES
            && let Some(read) = entries.next()
        {
            let (mut entry, mut size) = read?;
            if let (Some(Content::Parts(parts)), Some(false)) =
                (entry.content_mut(), params.image_data)
            {
                for url in parts.iter_mut().filter_map(Part::url_mut) {
                    size = size.saturating_sub(url.len());
                    *url = digest(url);
                }
            }
            bytes += size;
            messages.push(entry.into());
        }
        drop(entries);
        let next_offset = params.offset.saturating_add(messages.len());
        Ok(ThreadReadResult {
            summary: thread.outline.summary(),
            next_offset: (next_offset < contents.len()).then_some(next_offset),
            options: contents.options,
            messages,
        })
    }

    fn rename(&self, id: &str, title: String) -> Result<ThreadSummary, FileError> {
        let mut locked = self.lock(id, false, None)?;
        // Reading it all finds any damage, and a damaged file must be left as it is.
        locked.contents()?.history()?;
        let last = locked.outline.as_ref().map(|it| it.commit.clone()).unwrap_or_default();
        let batch = Batch { commit: Commit { title, ..last }, ..Batch::default() };
        Ok(locked.save(None, &batch)?.summary())
    }
}
