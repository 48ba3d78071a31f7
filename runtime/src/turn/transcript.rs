//! An agent's history while a turn adds to it.

use std::borrow::Cow;

use jangate_protocol::content::Content;
use serde::{Deserialize, Serialize, Serializer};

use crate::history::{Answer, End, Entry, History, Summary};

#[derive(Default, Deserialize)]
#[serde(from = "Additions<'static>")]
pub(crate) struct Transcript {
    pub(crate) history: History,
    /// The position of the turn's question in the history.
    start: usize,
    /// The text of the reply that is streaming in. An interrupted turn keeps it as an answer.
    pub(crate) draft: String,
}

/// The serialised form of a transcript. The earlier entries are in the thread's file, and a resumed
/// turn asks for an unfinished reply again, so neither is here.
#[derive(Serialize, Deserialize)]
struct Additions<'a> {
    start: usize,
    entries: Cow<'a, [Entry]>,
    summary: Cow<'a, Option<Summary>>,
}

impl Serialize for Transcript {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { history, start, .. } = self;
        let (entries, summary) = (history.since(*start).into(), Cow::Borrowed(&history.summary));
        Additions { start: *start, entries, summary }.serialize(serializer)
    }
}

impl From<Additions<'_>> for Transcript {
    fn from(Additions { start, entries, summary }: Additions) -> Self {
        let (entries, summary) = (entries.into_owned(), summary.into_owned());
        Self { history: History { first: start, entries, summary }, start, draft: String::new() }
    }
}

impl Transcript {
    pub(super) fn new(mut history: History, question: Entry) -> Self {
        let start = history.len();
        history.entries.push(question);
        Self { history, start, draft: String::new() }
    }

    /// Joins a deserialised transcript to the history that its turn started with.
    pub(super) fn put_after(&mut self, earlier: History) -> Result<(), &'static str> {
        if earlier.len() != self.start || self.history.entries.is_empty() {
            return Err("its messages do not follow the thread's");
        }
        let additions = std::mem::replace(&mut self.history, earlier);
        self.history.entries.extend(additions.entries);
        self.history.summary = additions.summary;
        if !(self.history.first..=self.history.len()).contains(&self.history.covered()) {
            return Err("its summary does not fit its messages");
        }
        Ok(())
    }

    pub(super) fn question(&self) -> Option<&Entry> {
        self.history.since(self.start).first()
    }

    pub(super) fn add(&mut self, entries: impl IntoIterator<Item = Entry>) {
        self.history.entries.extend(entries);
    }

    /// Adds `answer`, with the draft as its text. An answer with no text and no calls is left out.
    pub(super) fn commit_answer(&mut self, answer: Answer) {
        let text = std::mem::take(&mut self.draft);
        let content = (!text.is_empty()).then_some(Content::Text(text));
        if content.is_some() || !answer.calls.is_empty() {
            self.history.add_answer(Answer { content, ..answer });
        }
    }

    /// `unread` is what came too late for the model to see in this turn.
    pub(super) fn finish(&mut self, unread: Vec<Entry>, end: End) {
        self.commit_answer(Answer::default());
        self.add(unread);
        if let Some(last) = self.history.entries.last_mut() {
            last.end = Some(end);
        }
    }
}
