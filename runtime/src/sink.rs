//! Where a turn's events go.

use jangate_protocol::event::{Event, ToolRequest};
use tokio::sync::mpsc;

/// Small, so that a slow reader slows the turn instead of filling memory.
const QUEUED_EVENTS: usize = 64;

#[derive(Clone)]
pub(crate) struct Sink {
    events: mpsc::Sender<Event>,
    /// The subagent's run id and name, if the events are a subagent's.
    subagent: Option<(String, String)>,
}

impl Sink {
    pub(crate) fn channel() -> (Self, mpsc::Receiver<Event>) {
        let (events, receiver) = mpsc::channel(QUEUED_EVENTS);
        (Self { events, subagent: None }, receiver)
    }

    pub(crate) fn for_subagent(&self, run_id: &str, name: &str) -> Self {
        Self { events: self.events.clone(), subagent: Some((run_id.into(), name.into())) }
    }

    pub(crate) fn run_id(&self) -> Option<&str> {
        self.subagent.as_ref().map(|(run_id, _)| run_id.as_str())
    }

    pub(crate) async fn emit(&self, event: Event) {
        let event = match (event, self.subagent.clone()) {
            (event, None) => event,
            // The client answers a subagent's tool request like any other, so it is not wrapped.
            (Event::ToolRequest(request), Some((run_id, _))) => {
                Event::ToolRequest(ToolRequest { run_id: Some(run_id), ..request })
            }
            (event, Some((run_id, name))) => {
                Event::Subagent { run_id, name, event: Box::new(event) }
            }
        };
        // With no reader left, the turn is about to be cancelled.
        let _ = self.events.send(event).await;
    }
}
