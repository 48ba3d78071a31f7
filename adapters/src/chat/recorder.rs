//! A run's events as [`ChatEvent`]s, for a frontend that answers the agent's requests.

use std::sync::Arc;

use super::calls::Calls;
use super::{ChatEvent, Post};
use crate::run::{Answer, AnswerError, Opened, Output, Record, Recorder, RunEvent};

pub struct ChatRecorder {
    calls: Calls,
    /// How many records it has written.
    position: usize,
    /// The position just after the last pause, until some response has read on from there.
    after_pause: Option<usize>,
}

impl ChatRecorder {
    pub fn new(post: &Post) -> Self {
        Self { calls: Calls::new(&post.tools), position: 0, after_pause: None }
    }

    fn open(&mut self, Opened { tools, replaces, backup_thread_id, .. }: Opened) {
        self.calls.set_session_tools(&tools.tools);
        self.calls.events.extend(replaces.map(ChatEvent::Replacing));
        self.calls.events.extend(backup_thread_id.map(|id| {
            let text =
                format!("The history that this message replaced is kept as the thread {id}.");
            ChatEvent::Notice(text)
        }));
    }

    fn flush(&mut self, output: &mut Output) {
        for event in self.calls.events.drain(..) {
            self.position += 1;
            if matches!(event, ChatEvent::Pause { .. }) {
                self.after_pause = Some(self.position);
            }
            output.records.push(Record::Chat(Arc::new(event)));
        }
        output.replies.append(&mut self.calls.replies);
    }
}

impl Recorder for ChatRecorder {
    fn record(&mut self, event: RunEvent, output: &mut Output) {
        match event {
            RunEvent::Opened(opened) => self.open(opened),
            RunEvent::Agent(event) => self.calls.event(*event),
            // A notice that stops the turn is shown as its outcome.
            RunEvent::Notice(_) => {}
            RunEvent::Ended { outcome, .. } => {
                self.calls.interrupt_all();
                self.calls.events.push(ChatEvent::Ended(outcome));
            }
        }
        self.flush(output);
    }

    fn answer(&mut self, answers: Vec<Answer>, output: &mut Output) -> Result<usize, AnswerError> {
        let position = (self.calls.answer(answers))
            .and_then(|()| self.after_pause.take().ok_or(AnswerError::NotWaiting));
        self.flush(output);
        position
    }
}
