//! A session's history, kept in step with its saved thread.

use std::sync::Arc;
use std::time::SystemTime;

use jangate_protocol::excerpt;
use jangate_protocol::threads::EarlierCall;
use serde_json::{Map, Value};

use super::locked::Locked;
use super::log::{Batch, Commit, Contents, EndedRun, Outline};
use super::{FileError, Store, ThreadError, Threads, now_in_milliseconds, off_thread};
use crate::history::{Body, Entry, History, LaterCalls, Summary};

const TITLE_BYTES: usize = 80;

/// What a thread records of the session that saves it.
#[derive(Clone, Default)]
pub(crate) struct SavedOptions {
    /// The `session/start` params that would start such a session again, without `model`.
    pub(crate) params: Arc<Map<String, Value>>,
    pub(crate) model: String,
    /// The path of the project's folder.
    pub(crate) project: String,
}

/// What the thread's file held when this session last read or wrote it.
#[derive(Clone, Default)]
struct OnDisk {
    /// `None` before the first save.
    revision: Option<String>,
    modified: Option<SystemTime>,
    entries: usize,
    summary: Option<Summary>,
    options: Map<String, Value>,
}

#[derive(Default)]
pub(crate) struct Conversation {
    pub(crate) id: String,
    pub(crate) history: History,
    /// Turns that have ended, however they did.
    pub(crate) turns: u64,
    /// `None` if the session is ephemeral.
    pub(super) store: Option<Store>,
    on_disk: OnDisk,
    /// Calls that were added to a saved question, and are not in the file yet.
    later_calls: Vec<LaterCalls>,
    /// While a run's turn is being saved: what its commit says of it.
    pub(super) ending_run: Option<Box<EndedRun>>,
}

impl Conversation {
    /// Without `threads`, it is never saved.
    pub(crate) fn new(threads: Option<Threads>) -> Self {
        let store = threads.map(|it| it.0);
        Self { id: uuid::Uuid::new_v4().to_string(), store, ..Self::default() }
    }

    /// The thread `id`, or an empty one if there is none yet.
    pub(crate) async fn open(threads: Threads, id: String) -> Result<Self, ThreadError> {
        jangate_protocol::threads::check_thread_id(&id).map_err(ThreadError::InvalidId)?;
        let mut conversation = Self { id, store: Some(threads.0), ..Self::default() };
        conversation.refresh().await.map(|()| conversation)
    }

    pub(crate) fn threads(&self) -> Option<Threads> {
        self.store.clone().map(Threads)
    }

    /// Runs `work` on another thread, unless the conversation has no file to wait for.
    pub(super) async fn off_thread<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Self) -> T + Send + 'static,
    ) -> T {
        if self.store.is_none() {
            return work(self);
        }
        let mut taken = self.take();
        let (result, taken) = off_thread(move || (work(&mut taken), taken)).await;
        *self = taken;
        result
    }

    pub(crate) fn is_saved(&self) -> bool {
        self.on_disk.revision.is_some()
    }

    /// `None` before the first save.
    pub(crate) fn revision(&self) -> Option<&str> {
        self.on_disk.revision.as_deref()
    }

    /// Whether it holds what its file lacks, as after a fork or a failed save.
    pub(super) fn is_ahead_of_file(&self) -> bool {
        self.saved_len().is_some_and(|it| it < self.history.len()) || !self.later_calls.is_empty()
    }

    /// Forgets all that is not in the file. If that cannot be read now, the next lock reads it.
    pub(super) fn reload(&mut self) {
        *self = Self { id: self.id.clone(), store: self.store.take(), ..Self::default() };
        let _ = self.load_if_changed();
    }

    /// How many entries `thread/read` shows. After a failed save, the history has more.
    pub(super) fn saved_len(&self) -> Option<usize> {
        self.store.is_some().then_some(self.on_disk.entries)
    }

    /// Loads what other processes have saved, without taking the lock.
    pub(crate) async fn refresh(&mut self) -> Result<(), ThreadError> {
        match self.off_thread(Self::load_if_changed).await {
            Ok(()) | Err(FileError::Missing) => Ok(()),
            Err(error) => Err(error.about(&self.id)),
        }
    }

    fn load_if_changed(&mut self) -> Result<(), FileError> {
        let Some(store) = &self.store else { return Ok(()) };
        let thread = store.open(&self.id)?;
        if Some(&thread.outline.commit.revision) == self.on_disk.revision.as_ref() {
            return Ok(());
        }
        self.load(&thread.outline, thread.contents()?)
    }

    pub(crate) fn fork(&self) -> Self {
        Self { history: self.history.fork(), ..Self::new(self.threads()) }
    }

    /// Moves the conversation out. The id and the count of turns stay, for `session/list`.
    pub(super) fn take(&mut self) -> Self {
        let placeholder = Self { id: self.id.clone(), turns: self.turns, ..Self::default() };
        std::mem::replace(self, placeholder)
    }

    /// Entries that could not be saved go after those that other processes have saved since.
    fn load(&mut self, outline: &Outline, contents: Contents) -> Result<(), FileError> {
        let mut unsaved = self.history.since(self.on_disk.entries).to_vec();
        let notes = self.later_calls.iter().map(|it| Entry::of_calls(it.calls.clone()));
        unsaved.extend(notes);
        (self.history, self.turns) = (contents.history()?, outline.commit.turns);
        self.note_saved(outline, contents.options);
        self.history.entries.extend(unsaved);
        Ok(())
    }

    fn note_saved(&mut self, outline: &Outline, options: Map<String, Value>) {
        self.later_calls.clear();
        self.on_disk = OnDisk {
            revision: Some(outline.commit.revision.clone()),
            modified: outline.modified,
            entries: self.history.len(),
            summary: self.history.summary.clone(),
            options,
        };
    }

    /// Locks the thread, and reloads it if another process has changed it.
    pub(super) fn lock(&mut self, run_id: Option<&str>) -> Result<Option<Locked>, ThreadError> {
        let Some(store) = &self.store else { return Ok(None) };
        let locked = store.lock(&self.id, !self.is_saved(), run_id).and_then(|locked| {
            let is_newer =
                |it: &&Outline| Some(&it.commit.revision) != self.on_disk.revision.as_ref();
            if let Some(outline) = locked.outline.as_ref().filter(is_newer) {
                self.load(outline, locked.contents()?)?;
            } else if locked.outline.as_ref().is_some_and(|it| it.modified != self.on_disk.modified)
            {
                // Another program has written to the file. Read it all, so as not to append to a damaged one.
                locked.contents()?.history()?;
            }
            Ok(Some(locked))
        });
        locked.map_err(|error| error.about(&self.id))
    }

    /// `None` if nothing is saved yet.
    pub(super) fn saved_contents<'a>(
        &self,
        locked: Option<&'a Locked>,
    ) -> Result<Option<Contents<'a>>, FileError> {
        locked.filter(|_| self.is_saved()).map(Locked::contents).transpose()
    }

    /// Records calls that have no entry of their own: on the last question, or in a note if that
    /// question has been summarised.
    pub(super) fn record_calls(&mut self, calls: Vec<EarlierCall>) {
        let History { first, .. } = self.history;
        let question = self.history.uncovered().iter().rposition(|it| it.question().is_some());
        let question = question.map(|index| self.history.covered() + index);
        match question.map(|position| (position, &mut self.history.entries[position - first].body))
        {
            _ if calls.is_empty() => {}
            Some((question, Body::Input(input))) => {
                input.earlier_calls.extend_from_slice(&calls);
                self.later_calls.extend(
                    (question < self.on_disk.entries).then_some(LaterCalls { question, calls }),
                );
            }
            _ => self.history.entries.push(Entry::of_calls(calls)),
        }
    }

    /// Writes what the file does not have. After a failure, the next save tries all of it again.
    pub(super) fn save(
        &mut self,
        locked: Option<&mut Locked>,
        options: &SavedOptions,
    ) -> Result<(), ThreadError> {
        self.write(self.on_disk.entries, None, locked, options)
    }

    /// The history and the file have only their first `shared` entries in common. `stale_title` came
    /// from a question that is gone, so the thread must not keep it.
    fn write(
        &mut self,
        shared: usize,
        stale_title: Option<String>,
        locked: Option<&mut Locked>,
        options: &SavedOptions,
    ) -> Result<(), ThreadError> {
        if let Some(locked) = locked {
            let keep = (shared < self.on_disk.entries).then_some(shared);
            let given = locked.outline.as_ref().map(|it| it.commit.title.clone());
            let given = given.filter(|it| !it.is_empty() && Some(it) != stale_title.as_ref());
            let is_in_file = |it: &&Summary| {
                Some(*it) == self.on_disk.summary.as_ref()
                    && keep.is_none_or(|count| it.survives_keeping(count))
            };
            let later_calls: Vec<_> =
                self.later_calls.iter().filter(|it| it.question < shared).cloned().collect();
            let batch = Batch {
                options: Some(&*options.params).filter(|it| **it != self.on_disk.options),
                first: shared,
                entries: self.history.since(shared),
                later_calls: &later_calls,
                summary: self.history.summary.as_ref().filter(|it| !is_in_file(it)),
                commit: Commit {
                    run: self.ending_run.clone(),
                    ..self.commit(given.unwrap_or_else(|| title(&self.history.entries)), options)
                },
            };
            let outline = locked.save(keep, &batch).map_err(|it| it.about(&self.id))?;
            self.note_saved(outline, (*options.params).clone());
        }
        self.history.drop_summarised();
        Ok(())
    }

    fn commit(&self, title: String, options: &SavedOptions) -> Commit {
        Commit {
            title,
            model: options.model.clone(),
            project: self
                .store
                .as_ref()
                .map(|store| store.project_name(&options.project))
                .unwrap_or_default(),
            updated_at: now_in_milliseconds(),
            turns: self.turns,
            revision: uuid::Uuid::new_v4().simple().to_string(),
            run: None,
        }
    }

    /// Saves `history`, which shares only `keep` entries with the present one. A failure changes
    /// nothing, and returns `history`.
    pub(super) fn replace(
        &mut self,
        history: History,
        keep: usize,
        stale_title: Option<String>,
        locked: Option<&mut Locked>,
        options: &SavedOptions,
    ) -> Result<(), Box<(ThreadError, History)>> {
        let old = std::mem::replace(&mut self.history, history);
        let written = self.write(keep.min(self.on_disk.entries), stale_title, locked, options);
        written.map_err(|error| Box::new((error, std::mem::replace(&mut self.history, old))))
    }

    /// Copies the whole history to a thread of its own, and returns its id. An ephemeral session keeps no copy.
    pub(super) fn back_up(
        &self,
        locked: Option<&Locked>,
        options: &SavedOptions,
    ) -> Result<Option<String>, ThreadError> {
        let Some(store) = &self.store else { return Ok(None) };
        let id = uuid::Uuid::new_v4().to_string();
        let saved = locked.and_then(|it| it.outline.as_ref()).map(|it| it.commit.title.clone());
        let title =
            format!("{} (earlier version)", saved.unwrap_or_else(|| title(&self.history.entries)));
        let batch = Batch {
            options: Some(&options.params),
            first: self.on_disk.entries,
            entries: self.history.since(self.on_disk.entries),
            later_calls: &self.later_calls,
            summary: self.history.summary.as_ref(),
            commit: self.commit(title, options),
        };
        let copied = self
            .saved_contents(locked)
            .and_then(|source| store.lock(&id, true, None)?.save_as_copy(source.as_ref(), &batch));
        copied.map_err(|error| error.about(&id))?;
        Ok(Some(id))
    }
}

/// The first line of the first question.
pub(super) fn title(entries: &[Entry]) -> String {
    let question =
        entries.iter().find_map(Entry::question).map(|it| it.plain()).unwrap_or_default();
    excerpt(question.trim().lines().next().unwrap_or_default(), TITLE_BYTES)
        .replace(char::is_control, " ")
}
