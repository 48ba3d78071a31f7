//! A response's output items, and the events that open, fill and close each.

use serde::{Serialize, Serializer};
use serde_json::json;

use super::events::Events;
use crate::json::with;
use crate::openai::ids;
use crate::openai::pieces::Call;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Message,
    Reasoning,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    InProgress,
    Completed,
    Incomplete,
}

pub(super) struct Item {
    id: String,
    status: Status,
    body: Body,
}

enum Body {
    /// `None` until its one part has been announced.
    Text(Kind, Option<String>),
    Call(Call),
}

/// How the events of the two kinds of text differ.
struct Names {
    part_added: &'static str,
    delta: &'static str,
    text_done: &'static str,
    part_done: &'static str,
}

/// Where in the output an event belongs.
#[derive(Serialize)]
struct Place<'a> {
    item_id: &'a str,
    output_index: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_index: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    summary_index: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    logprobs: Option<[u8; 0]>,
}

impl Kind {
    fn names(self) -> Names {
        match self {
            Self::Message => Names {
                part_added: "response.content_part.added",
                delta: "response.output_text.delta",
                text_done: "response.output_text.done",
                part_done: "response.content_part.done",
            },
            // Clients show a summary, and most ignore reasoning in any other form.
            Self::Reasoning => Names {
                part_added: "response.reasoning_summary_part.added",
                delta: "response.reasoning_summary_text.delta",
                text_done: "response.reasoning_summary_text.done",
                part_done: "response.reasoning_summary_part.done",
            },
        }
    }

    fn part(self, text: &str) -> impl Serialize {
        let part = match self {
            Self::Message => json!({"type": "output_text", "annotations": [], "logprobs": []}),
            Self::Reasoning => json!({"type": "summary_text"}),
        };
        with(part, "text", text)
    }
}

impl Serialize for Item {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Self { id, status, body } = self;
        let head = |kind: &str| json!({"id": id, "type": kind, "status": status});
        match body {
            Body::Text(kind, text) => {
                let parts = Vec::from_iter(text.as_deref().map(|it| kind.part(it)));
                match kind {
                    Kind::Message => {
                        with(with(head("message"), "role", "assistant"), "content", parts)
                            .serialize(to)
                    }
                    Kind::Reasoning => with(head("reasoning"), "summary", parts).serialize(to),
                }
            }
            Body::Call(Call { id, name, arguments }) => {
                let arguments = if *status == Status::InProgress { "" } else { arguments };
                let call = with(with(head("function_call"), "call_id", id), "name", name);
                with(call, "arguments", arguments).serialize(to)
            }
        }
    }
}

impl Item {
    fn place(&self, output_index: usize, has_logprobs: bool) -> Place<'_> {
        let is = |wanted| matches!(self.body, Body::Text(kind, _) if kind == wanted);
        Place {
            item_id: &self.id,
            output_index,
            content_index: is(Kind::Message).then_some(0),
            summary_index: is(Kind::Reasoning).then_some(0),
            logprobs: (has_logprobs && is(Kind::Message)).then_some([]),
        }
    }
}

pub(super) struct Output {
    run_id: String,
    pub(super) items: Vec<Item>,
    /// How many items the earlier steps have.
    before_step: usize,
    pub(super) bytes: usize,
    pub(super) events: Events,
}

impl Output {
    pub(super) fn new(run_id: String, events: Events) -> Self {
        Self { run_id, items: Vec::new(), before_step: 0, bytes: 0, events }
    }

    fn open_kind(&self) -> Option<Kind> {
        match self.items.last() {
            Some(Item { status: Status::InProgress, body: Body::Text(kind, _), .. }) => Some(*kind),
            _ => None,
        }
    }

    fn open(&mut self, prefix: &str, body: Body, out: &mut Vec<u8>) -> usize {
        self.close(Status::Completed, out);
        let index = self.items.len();
        let id = format!("{}{index:02x}", ids::of_run(prefix, &self.run_id));
        let item = Item { id, status: Status::InProgress, body };
        self.events.push("response.output_item.added", about(index, &item), out);
        self.items.push(item);
        index
    }

    pub(super) fn add_text(&mut self, kind: Kind, more: &str, out: &mut Vec<u8>) {
        if self.open_kind() != Some(kind) {
            let prefix = if kind == Kind::Message { "msg_" } else { "rs_" };
            let index = self.open(prefix, Body::Text(kind, None), out);
            let place = self.items[index].place(index, false);
            self.events.push(kind.names().part_added, with(place, "part", kind.part("")), out);
        }
        let index = self.items.len() - 1;
        if let Body::Text(_, text) = &mut self.items[index].body {
            text.get_or_insert_default().push_str(more);
        }
        self.bytes += more.len();
        self.events.push(
            kind.names().delta,
            with(self.items[index].place(index, true), "delta", more),
            out,
        );
    }

    pub(super) fn add_call(&mut self, call: Call, out: &mut Vec<u8>) {
        let Call { name, arguments, .. } = call.clone();
        let index = self.open("fc_", Body::Call(call), out);
        let place = || self.items[index].place(index, false);
        self.events.push(
            "response.function_call_arguments.delta",
            with(place(), "delta", &arguments),
            out,
        );
        let done = with(with(place(), "name", name), "arguments", &arguments);
        self.events.push("response.function_call_arguments.done", done, out);
        self.close(Status::Completed, out);
    }

    pub(super) fn close(&mut self, status: Status, out: &mut Vec<u8>) {
        let index = self.items.len().saturating_sub(1);
        let Some(item) = self.items.last_mut().filter(|it| it.status == Status::InProgress) else {
            return;
        };
        item.status = status;
        if let Body::Text(kind, Some(text)) = &item.body {
            let Names { text_done, part_done, .. } = kind.names();
            self.events.push(text_done, with(item.place(index, true), "text", text), out);
            self.events.push(
                part_done,
                with(item.place(index, false), "part", kind.part(text)),
                out,
            );
        }
        self.events.push("response.output_item.done", about(index, item), out);
    }

    pub(super) fn begin_step(&mut self, out: &mut Vec<u8>) {
        // Clients join the messages' texts with nothing between them.
        if self.open_kind() == Some(Kind::Message) {
            self.add_text(Kind::Message, "\n\n", out);
        }
        self.close(Status::Completed, out);
        self.before_step = self.items.len();
    }

    /// The step's items lose their text. They keep their places, which later events count on.
    pub(super) fn restart_step(&mut self, out: &mut Vec<u8>) {
        for item in &mut self.items[self.before_step..] {
            if let Body::Text(_, text) = &mut item.body {
                *text = Some(String::new());
            }
        }
        self.close(Status::Incomplete, out);
        self.items[self.before_step..].iter_mut().for_each(|it| it.status = Status::Incomplete);
    }
}

fn about(index: usize, item: &Item) -> impl Serialize {
    with(json!({"output_index": index}), "item", item)
}
