//! One HTTP response's share of a turn, as server-sent events.

use std::collections::HashSet;

use futures_util::{Stream, StreamExt, stream};
use jangate_protocol::content::{Content, ERROR_PREFIX};
use jangate_protocol::event::Message;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Chat, Happening};
use crate::feed::{Reader, feed};
use crate::history::as_value;

/// Writes happenings in one protocol's form. No I/O.
pub trait Encoder: Send + 'static {
    /// Whether a reader that leaves means the turn to stop.
    const STOPS_WHEN_LEFT: bool;
    /// What follows the last event.
    const TRAILER: &str;

    fn begin(&mut self, message_id: &str, events: &mut Vec<Value>);
    /// `is_replay` says that the frontend has lost what it knew of this.
    fn encode(&mut self, happening: Happening, is_replay: bool, events: &mut Vec<Value>);
}

pub struct Response {
    message_id: String,
    happenings: Reader<Happening>,
    stop: CancellationToken,
    /// Where the part that is only retold ends, and the calls that were settled by then.
    replay: (usize, HashSet<String>),
}

impl Response {
    pub(super) fn new(chat: &Chat, position: usize) -> Self {
        let (message_id, stop) = (chat.message_id.clone(), chat.stop.clone());
        Self {
            message_id,
            happenings: chat.happenings.at(position),
            stop,
            replay: Default::default(),
        }
    }

    pub(super) fn refusal(chat: &Chat, why: &str) -> Self {
        let (writer, happenings) = feed();
        writer.push(Happening::Failed { kind: None, message: why.into() }, 0);
        Self { happenings, stop: CancellationToken::new(), ..Self::new(chat, 0) }
    }

    /// It goes past the pauses that have been answered.
    pub(super) fn replayed(mut self) -> Self {
        let log = self.happenings.log();
        let settled = log.items.iter().filter_map(|happening| match happening {
            Happening::Result { id, .. } => Some(id.clone()),
            _ => None,
        });
        let is_answer =
            |it: &Happening| matches!(it, Happening::Decided { .. } | Happening::Result { .. });
        let replay =
            (log.items.iter().rposition(is_answer).map_or(0, |last| last + 1), settled.collect());
        drop(log);
        self.replay = replay;
        self
    }

    pub fn encode<E: Encoder>(self, mut encoder: E) -> impl Stream<Item = String> {
        let mut first = Vec::new();
        encoder.begin(&self.message_id, &mut first);
        let guard = E::STOPS_WHEN_LEFT.then(|| self.stop.clone().drop_guard());
        let rest = stream::unfold(Some((self, encoder, guard)), async |state| {
            let (mut this, mut encoder, guard) = state?;
            let (start, mut events) = (this.happenings.position, Vec::new());
            for (position, mut happening) in (start..).zip(this.happenings.next().await?) {
                let is_replay = position < this.replay.0;
                match &mut happening {
                    Happening::Pause { .. } if is_replay => continue,
                    // Or the frontend would run it again.
                    Happening::Call { id, is_for_frontend, .. } => {
                        *is_for_frontend &= !this.replay.1.contains(id)
                    }
                    _ => {}
                }
                let is_last = matches!(
                    happening,
                    Happening::Pause { .. }
                        | Happening::Finished { .. }
                        | Happening::Stopped
                        | Happening::Failed { .. }
                );
                encoder.encode(happening, is_replay, &mut events);
                if is_last {
                    guard.map(|guard| guard.disarm());
                    return Some((as_sse(&events) + E::TRAILER, None));
                }
            }
            Some((as_sse(&events), Some((this, encoder, guard))))
        });
        stream::iter([as_sse(&first)]).chain(rest)
    }
}

/// Finished steps, as they would have streamed.
pub(super) fn retell(steps: &[Message]) -> Vec<Happening> {
    let mut happenings = Vec::new();
    for message in steps {
        match message {
            Message::Assistant { content, tool_calls, .. } => {
                happenings.push(Happening::Step);
                happenings.extend(content.iter().map(Content::text).map(Happening::Text));
                for call in tool_calls {
                    let (id, name) = (call.id.clone(), call.function.name.clone());
                    happenings.push(Happening::CallStarted { id: id.clone(), name: name.clone() });
                    happenings.push(Happening::Call {
                        id,
                        name,
                        args: as_value(&call.function.arguments),
                        is_for_frontend: false,
                    });
                }
            }
            Message::Tool { tool_call_id, content } => {
                let text = content.plain();
                let result = text
                    .strip_prefix(ERROR_PREFIX)
                    .map_or_else(|| Ok(text.clone()), |why| Err(why.into()));
                happenings.push(Happening::Result {
                    id: tool_call_id.clone(),
                    result,
                    is_denied: false,
                    is_from_frontend: true,
                });
            }
            _ => {}
        }
    }
    happenings
}

fn as_sse(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}
