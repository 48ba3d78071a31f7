//! A response as an object, and the events of its life.

use jangate_protocol::event::Usage;
use jangate_protocol::json::Object;
use jangate_protocol::runs::{Run, RunStatus};
use serde::Serialize;
use serde_json::{Value, json};

use super::echo::{Echo, Kept};
use super::events::Events;
use super::items::{Item, Kind, Output, Status};
use crate::json::{self, with};
use crate::openai::ask::object;
use crate::openai::pieces::{End, Piece};
use crate::openai::{ApiError, Writer, ids};
use crate::run::Failure;
use crate::stream_json::Prompt;

#[derive(Clone, Copy)]
pub enum Showing {
    Whole,
    /// The events after that number, or all of them.
    Events(Option<u64>),
}

pub struct Response {
    head: Head,
    output: Output,
}

/// All but the output.
struct Head {
    id: String,
    created_at: u64,
    model: String,
    metadata: Object,
    echo: Echo,
    has_begun: bool,
    end: Option<(End, Usage)>,
}

impl Response {
    pub fn new(run: Run, showing: Showing) -> Self {
        let first_shown = match showing {
            Showing::Whole => u64::MAX,
            Showing::Events(after) => after.map_or(0, |it| it.saturating_add(1)),
        };
        let head = Head {
            id: ids::of_run("resp_", &run.run_id),
            created_at: run.created_at / 1000,
            model: run.profile,
            metadata: run.metadata.unwrap_or_else(|| object(&json!({}))),
            echo: Echo::default(),
            has_begun: run.status != RunStatus::Queued,
            end: None,
        };
        Self { head, output: Output::new(run.run_id, Events::new(first_shown)) }
    }

    /// What a new run's response repeats of its request. A queued run's journal does not have that yet.
    pub fn request_of(prompt: &Prompt) -> Option<Object> {
        prompt.additions.as_ref()?.request.clone()
    }

    pub fn repeat(&mut self, request: Option<&Object>) {
        if let Some(kept) = request.and_then(Kept::read) {
            self.head.echo = kept.echo;
        }
    }

    fn announce(&mut self, kind: &str, events: &mut Vec<u8>) {
        let Output { items, events: numbered, .. } = &mut self.output;
        numbered.push(kind, with(json!({}), "response", self.head.with(items)), events);
    }
}

impl Head {
    fn with<'a>(&'a self, output: &'a [Item]) -> impl Serialize {
        #[derive(Serialize)]
        struct Whole<'a> {
            #[serde(flatten)]
            state: Value,
            #[serde(flatten)]
            echo: &'a Echo,
            metadata: &'a Object,
            output: &'a [Item],
        }
        let (status, incomplete, error) = match self.end.as_ref().map(|it| &it.0) {
            None if self.has_begun => ("in_progress", None, None),
            None => ("queued", None, None),
            Some(End::Whole) => ("completed", None, None),
            Some(End::Cut) => ("incomplete", Some("max_output_tokens"), None),
            Some(End::Filtered) => ("incomplete", Some("content_filter"), None),
            Some(End::Cancelled(_)) => ("cancelled", None, None),
            Some(End::Failed(why)) => ("failed", None, Some(error(why))),
        };
        let state = json!({
            "id": self.id,
            "object": "response",
            "created_at": self.created_at,
            "model": self.model,
            "status": status,
            "error": error,
            "incomplete_details": incomplete.map(|reason| json!({"reason": reason})),
            "usage": self.end.as_ref().map(|it| usage(&it.1)),
        });
        Whole { state, echo: &self.echo, metadata: &self.metadata, output }
    }
}

impl Writer for Response {
    fn begin(&mut self, events: &mut Vec<u8>) {
        self.announce("response.created", events);
    }

    fn write(&mut self, position: u64, piece: Piece, events: &mut Vec<u8>) {
        if let Piece::Opened(request) = &piece {
            self.repeat(request.as_ref());
        } else if self.output.events.is_at_second() {
            self.head.has_begun = true;
            self.announce("response.in_progress", events);
        }
        self.output.events.reach(position);
        match piece {
            Piece::Opened(_) => {}
            Piece::Step => self.output.begin_step(events),
            Piece::Restart => self.output.restart_step(events),
            Piece::Text(text) => self.output.add_text(Kind::Message, &text, events),
            Piece::Reasoning(text) => self.output.add_text(Kind::Reasoning, &text, events),
            Piece::Call(call) => self.output.add_call(call, events),
            Piece::End(end, usage) => {
                let (status, kind) = match end {
                    End::Whole => (Status::Completed, "response.completed"),
                    End::Cut | End::Filtered | End::Cancelled(_) => {
                        (Status::Incomplete, "response.incomplete")
                    }
                    End::Failed(_) => (Status::Incomplete, "response.failed"),
                };
                self.output.close(status, events);
                self.head.end = Some((end, usage));
                self.announce(kind, events);
            }
        }
    }

    /// The event's own type has the details at its top, and the clients raise an error only for `error`.
    fn cut_off(&mut self, error: &ApiError, events: &mut Vec<u8>) {
        let it = error.details();
        let members =
            json!({"code": it["code"], "message": it["message"], "param": null, "error": it});
        self.output.events.push_aside("error", members, events);
    }

    fn whole(&self) -> Vec<u8> {
        let mut body = Vec::new();
        json::write(&mut body, &self.head.with(&self.output.items));
        body
    }

    fn bytes(&self) -> usize {
        self.output.bytes
    }
}

/// Its `code` is one of a few that the clients know, so `type` has the exact cause.
fn error(why: &Failure) -> Value {
    let error = ApiError::of_failure(why, false);
    let code = match error.status {
        400 => "invalid_prompt",
        429 => "rate_limit_exceeded",
        _ => "server_error",
    };
    json!({"code": code, "message": why.message, "type": error.details()["code"]})
}

fn usage(usage: &Usage) -> Value {
    let count = Option::<u64>::unwrap_or_default;
    let (input, output) = (count(usage.prompt_tokens), count(usage.completion_tokens));
    json!({
        "input_tokens": input,
        "output_tokens": output,
        "total_tokens": input.saturating_add(output),
        "input_tokens_details": {
            "cached_tokens": count(usage.cached_tokens),
            "cache_write_tokens": count(usage.cache_write_tokens),
        },
        "output_tokens_details": {"reasoning_tokens": count(usage.reasoning_tokens)},
    })
}
