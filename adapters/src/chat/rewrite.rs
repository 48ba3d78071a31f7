//! Writing saved messages again, with what a post has changed in them.

use std::collections::BTreeMap;

use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::threads::ThreadMessage;

use super::batches::Batches;

/// Everything after an edited message is held in memory, and a thread can have any size.
const MAX_REWRITTEN_BYTES: usize = 64 << 20;

pub(super) enum Edit {
    /// This result's content and status replace those of the saved result.
    ReplaceResult(ThreadMessage),
    /// Adds results after a reply whose calls have none in the thread.
    AddResults(Vec<ThreadMessage>),
    /// Clears what a question records of its attempts, because it gets another answer. The runtime
    /// records again the earlier calls that the new answer lacks.
    ClearAttempts,
}

/// Keyed by the position of the saved message.
pub(super) type Edits = BTreeMap<usize, Edit>;

/// Is given the saved messages in order, from the first that has an edit.
pub struct Rewriter {
    pub(super) start: usize,
    position: usize,
    edits: Edits,
    rewritten: Batches,
    max_bytes: usize,
}

impl Rewriter {
    pub(super) fn new(start: usize, edits: Edits) -> Self {
        let (rewritten, max_bytes) = (Batches::default(), MAX_REWRITTEN_BYTES);
        Self { start, position: start, edits, rewritten, max_bytes }
    }

    pub(super) fn finish(self) -> Result<Batches, RpcError> {
        (self.rewritten.bytes() <= self.max_bytes).then_some(self.rewritten).ok_or_else(|| {
            RpcError::invalid_params(format!(
                "the post changes a tool's result that over {MAX_REWRITTEN_BYTES} bytes of the thread follow; reload the chat"
            ))
        })
    }

    pub fn push(&mut self, mut saved: ThreadMessage) {
        if self.rewritten.bytes() > self.max_bytes {
            return;
        }
        let mut following = Vec::new();
        match self.edits.remove(&self.position) {
            Some(Edit::ReplaceResult(new)) => {
                (saved.content, saved.status) = (new.content, new.status);
            }
            Some(Edit::AddResults(results)) => following = results,
            Some(Edit::ClearAttempts) => {
                (saved.earlier_calls, saved.stop_reason, saved.error) = (Vec::new(), None, None);
            }
            None => {}
        }
        self.position += 1;
        std::iter::once(saved).chain(following).for_each(|message| self.rewritten.push(&message));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::messages::note;

    #[test]
    fn no_more_is_held_past_the_limit() {
        let mut rewriter = Rewriter { max_bytes: 1000, ..Rewriter::new(0, Edits::new()) };
        (0..3).for_each(|_| rewriter.push(note("x".repeat(500))));
        assert_eq!(rewriter.rewritten.count(), 2);
        assert!(rewriter.finish().err().unwrap().message.contains("reload the chat"));
    }
}
