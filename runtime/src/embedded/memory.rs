//! Project memory: a project's earlier answers, recalled into its later sessions.

use sha2::{Digest, Sha256};

use super::EmbeddedSession;
use crate::driver::SharedTurn;
use crate::history::{Body, Entry, History, Recalled};
use crate::store::{Remembered, ThreadError, Threads};
use crate::turn::AgentId;

const RECALLED: u32 = 3;

/// One turn's use of project memory.
pub(super) struct Memory {
    threads: Threads,
    project: String,
    /// The position of the turn's question in the history.
    start: usize,
}

impl Memory {
    /// `None` if the session is ephemeral, or has memory turned off.
    pub(super) fn of(
        session: &EmbeddedSession,
        threads: Option<Threads>,
        start: usize,
    ) -> Option<Self> {
        let threads = threads.filter(|_| session.tools.settings.memory)?;
        Some(Self { threads, project: session.tools.project.name(), start })
    }

    /// Looks up again what earlier questions recalled, and adds what is new for the turn's `question`.
    /// A continued turn gives none, since it has recalled already.
    pub(super) async fn recall(
        &self,
        turn: &SharedTurn,
        thread_id: &str,
        question: Option<String>,
    ) -> Result<(), ThreadError> {
        let rows: Vec<i64> = history_of(turn, |it| it.recalled_mut().map(|it| it.row).collect());
        let mut earlier: Vec<Recalled> = Vec::new();
        if !rows.is_empty() {
            let found = self.threads.clone().remembered(self.project.clone(), rows).await?;
            earlier.extend(found.into_iter().map(recalled));
        }
        let (threads, project) = (self.threads.clone(), self.project.clone());
        let matches = match question {
            Some(question) => threads.recall(project, thread_id.into(), question, RECALLED).await?,
            None => Vec::new(),
        };
        let mut new: Vec<Recalled> = matches.into_iter().map(recalled).collect();
        history_of(turn, |history| {
            for saved in history.recalled_mut() {
                if let Some(found) = earlier.iter().find(|it| it.digest == saved.digest) {
                    saved.text.clone_from(&found.text);
                    new.retain(|it| it.digest != saved.digest);
                }
            }
            if let Some(background) = history.entries.last_mut().and_then(Entry::background_mut) {
                background.recalled.extend(new);
            }
        });
        Ok(())
    }

    /// Marks the turn's final answer, so that the save adds it to the index.
    pub(super) fn remember(&self, history: &mut History) {
        let turn = history.entries.iter_mut().skip(self.start - history.first);
        let last = turn.rev().find_map(|entry| match &mut entry.body {
            Body::Answer(answer) => Some(answer),
            _ => None,
        });
        if let Some(answer) = last.filter(|it| it.calls.is_empty()) {
            answer.remembered_in = Some(self.threads.project_name(&self.project));
        }
    }
}

fn history_of<T>(turn: &SharedTurn, work: impl FnOnce(&mut History) -> T) -> T {
    turn.with(|turn| work(&mut turn.transcript(AgentId::Main).history))
}

fn recalled(Remembered { row, question, answer }: Remembered) -> Recalled {
    let text = format!("Question: {question}\nAnswer: {answer}");
    Recalled { row, digest: hex::encode(&Sha256::digest(&text)[..8]), text: Some(text) }
}
