//! Saved steps as the events that streamed them, for a page that has reloaded.

use jangate_protocol::threads::{CallStatus, Role, ThreadMessage};

use super::ChatEvent;
use crate::messages::{UNFINISHED, into_text, status};
use crate::tool_names::shown_name;
use crate::{Links, new_id};

#[derive(Default)]
pub struct SavedSteps {
    events: Vec<ChatEvent>,
    /// The last reply's calls that have no result yet, as (saved id, id shown to the frontend).
    open_calls: Vec<(String, String)>,
}

impl SavedSteps {
    pub fn push(&mut self, step: ThreadMessage) {
        if step.role == Role::Assistant {
            self.interrupt_open_calls();
            self.events.push(ChatEvent::Step);
            self.events.extend(step.content.map(|said| ChatEvent::Text(into_text(Some(said)))));
            for call in step.tool_calls {
                let (id, name) = (new_id("call"), shown_name(&call.function.name).to_owned());
                self.open_calls.push((call.id, id.clone()));
                self.events.push(ChatEvent::CallStarted { id: id.clone(), name: name.clone() });
                let args = call.function.arguments;
                self.events.push(ChatEvent::Call { id, name, args, is_for_frontend: false });
            }
        } else if let Some(index) =
            self.open_calls.iter().position(|(id, _)| Some(id) == step.tool_call_id.as_ref())
        {
            let (_, id) = self.open_calls.remove(index);
            self.settle(id, status(&step), into_text(step.content));
        }
        self.events.extend(step.files.into_iter().map(ChatEvent::File));
    }

    pub fn with_links(mut self, links: &Links) -> Self {
        self.events.iter_mut().for_each(|event| event.add_link(links));
        self
    }

    pub(super) fn into_events(mut self) -> Vec<ChatEvent> {
        self.interrupt_open_calls();
        self.events
    }

    fn interrupt_open_calls(&mut self) {
        for (_, id) in std::mem::take(&mut self.open_calls) {
            self.settle(id, CallStatus::Interrupted, UNFINISHED.into());
        }
    }

    fn settle(&mut self, id: String, status: CallStatus, text: String) {
        self.events.push(ChatEvent::Result { id, status, text, is_from_frontend: true });
    }
}
