//! A session's history, kept in step with its saved thread.

use std::borrow::Cow;
use std::time::SystemTime;

use jangate_protocol::event::Message;
use jangate_protocol::excerpt;
use jangate_protocol::jsonrpc::RpcError;
use serde_json::{Map, Value};

use crate::history::{History, Summary};
use crate::session::Options;
use crate::store::{
    Commit, Contents, Locked, MemoryChange, Outline, Record, Store, StoreError, now_in_milliseconds,
};

const TITLE_BYTES: usize = 80;

/// What the thread's file held when this session last read or wrote it.
#[derive(Default)]
struct OnDisk {
    /// `None` before the first save.
    revision: Option<String>,
    modified: Option<SystemTime>,
    messages: usize,
    summary: Option<Summary>,
    options: Map<String, Value>,
}

#[derive(Default)]
pub(crate) struct Conversation {
    pub(crate) id: String,
    pub(crate) history: History,
    /// Turns that have ended, however they did.
    pub(crate) turns: u64,
    /// `None` if it is ephemeral.
    pub(crate) store: Option<Store>,
    on_disk: OnDisk,
}

impl Conversation {
    pub(crate) fn new(store: Option<Store>) -> Self {
        Self { id: uuid::Uuid::new_v4().to_string(), store, ..Self::default() }
    }

    /// The thread `id`, or an empty one if there is none yet.
    pub(crate) fn open(store: Store, id: String) -> Result<Self, RpcError> {
        let mut conversation = Self { id, store: Some(store), ..Self::default() };
        conversation.catch_up().map(|()| conversation)
    }

    pub(crate) fn is_saved(&self) -> bool {
        self.on_disk.revision.is_some()
    }

    /// Picks up what other processes have saved, without a lock.
    pub(crate) fn catch_up(&mut self) -> Result<(), RpcError> {
        let Some(store) = self.store.clone() else { return Ok(()) };
        let loaded = store.open(&self.id).and_then(|thread| {
            match Some(&thread.outline.commit.revision) == self.on_disk.revision.as_ref() {
                true => Ok(()),
                false => self.load(&thread.outline, thread.contents()?),
            }
        });
        loaded.or_else(|error| {
            if matches!(error, StoreError::Unknown) { Ok(()) } else { Err(error.about(&self.id)) }
        })
    }

    pub(crate) fn fork(&self) -> Self {
        Self { history: self.history.fork(), ..Self::new(self.store.clone()) }
    }

    /// Leaves behind what can still be asked while a turn holds the conversation.
    pub(crate) fn lend(&mut self) -> Self {
        let stand_in = Self { id: self.id.clone(), turns: self.turns, ..Self::default() };
        std::mem::replace(self, stand_in)
    }

    fn load(&mut self, outline: &Outline, contents: Contents) -> Result<(), StoreError> {
        (self.history, self.turns) = (contents.history()?, outline.commit.turns);
        self.note_saved(outline, contents.options);
        Ok(())
    }

    fn note_saved(&mut self, outline: &Outline, options: Map<String, Value>) {
        self.on_disk = OnDisk {
            revision: Some(outline.commit.revision.clone()),
            modified: outline.modified,
            messages: self.history.len(),
            summary: self.history.summary.clone(),
            options,
        };
    }

    /// Locks the thread, and reloads it if another process has changed it.
    pub(crate) fn claim(&mut self) -> Result<Option<Locked>, RpcError> {
        let Some(store) = &self.store else { return Ok(None) };
        let claimed = store.lock(&self.id, !self.is_saved()).and_then(|locked| {
            let is_news =
                |it: &&Outline| Some(&it.commit.revision) != self.on_disk.revision.as_ref();
            if let Some(outline) = locked.outline.as_ref().filter(is_news) {
                self.load(outline, locked.contents()?)?;
            } else if locked.outline.as_ref().is_some_and(|it| it.modified != self.on_disk.modified)
            {
                // Something else has written to it, and a damaged file must not be added to.
                locked.contents()?.history()?;
            }
            Ok(Some(locked))
        });
        claimed.map_err(|error| error.about(&self.id))
    }

    /// Appends what the file does not have. After a failure, the next save tries all of it again.
    pub(crate) fn save(
        &mut self,
        locked: Option<Locked>,
        options: &Options,
        memory: MemoryChange,
    ) -> Result<(), RpcError> {
        if let Some(mut locked) = locked {
            let Self { history, on_disk, .. } = &*self;
            let mut records: Vec<Record> =
                memory.forget_from.map(Record::Keep).into_iter().collect();
            if *options.requested != on_disk.options {
                records.push(Record::Options(Cow::Borrowed(&options.requested)));
            }
            records.extend(
                history.since(on_disk.messages).iter().map(|it| Record::Message(Cow::Borrowed(it))),
            );
            let summary =
                history.summary.as_ref().filter(|it| Some(*it) != on_disk.summary.as_ref());
            records.extend(summary.map(|it| Record::Summary(Cow::Borrowed(it))));

            let before = locked.outline.as_ref().map(|it| it.commit.clone()).unwrap_or_default();
            let commit = Commit {
                title: if before.title.is_empty() { title(history) } else { before.title },
                model: options.model.clone(),
                project: options.tools.project.name(),
                updated_at: now_in_milliseconds(),
                turns: self.turns,
                revision: uuid::Uuid::new_v4().simple().to_string(),
            };
            let outline =
                locked.append(&records, commit, &memory).map_err(|it| it.about(&self.id))?;
            self.note_saved(outline, (*options.requested).clone());
        }
        self.history.shed();
        Ok(())
    }

    /// Puts `messages` after the first `keep`. A refusal changes nothing.
    pub(crate) fn set_history(
        &mut self,
        keep: usize,
        messages: Vec<Message>,
        options: &Options,
    ) -> Result<(), RpcError> {
        let locked = self.claim()?;
        if keep > self.history.len() {
            let held = self.history.len();
            return Err(RpcError::invalid_params(format!(
                "keep is {keep}, but there are only {held} messages"
            )));
        }
        let mut history = match (self.history.start(keep), &locked) {
            (Some(start), _) => start,
            (None, Some(locked)) => {
                let mut start = History::default();
                if self.is_saved() {
                    let saved = locked.contents().and_then(|mut contents| {
                        contents.keep(keep);
                        contents.history()
                    });
                    start = saved.map_err(|error| error.about(&self.id))?;
                }
                // After a failed save, the rest is only here.
                start
                    .messages
                    .extend_from_slice(&self.history.since(start.len())[..keep - start.len()]);
                start
            }
            (None, None) => {
                let why =
                    "those messages were summarised, and an ephemeral session does not keep them";
                return Err(RpcError::invalid_params(why));
            }
        };
        history.messages.extend(messages);
        history.check().map_err(RpcError::invalid_params)?;

        let locked = locked.filter(|_| self.is_saved() || history.len() > 0);
        let kept = keep.min(self.on_disk.messages);
        let before = (std::mem::replace(&mut self.history, history), self.on_disk.messages);
        self.on_disk.messages = kept;
        let saved = self.save(locked, options, MemoryChange { forget_from: Some(kept), add: None });
        saved.inspect_err(|_| (self.history, self.on_disk.messages) = before)
    }
}

/// The first line of the first question.
fn title(history: &History) -> String {
    let question = history.messages.iter().find_map(|message| match message {
        Message::User { content } => Some(content.plain()),
        _ => None,
    });
    let question = question.unwrap_or_default();
    excerpt(question.trim().lines().next().unwrap_or_default(), TITLE_BYTES)
        .replace(char::is_control, " ")
}
