//! Compaction: the model summarises the older messages, so that a long conversation can go on.

use std::borrow::Cow;

use jangate_protocol::content::Content;
use jangate_protocol::event::{CompactionPhase, CompactionReason, Event, Message};
use jangate_protocol::excerpt;

use crate::ask::Question;
use crate::history::{History, Summary};
use crate::provider::{Cause, Model, ProviderError, Reply};
use crate::transcript::Transcript;
use crate::turn::Turn;

/// Below what providers take in one request, and half of what this runtime would send.
const PREFLIGHT_BYTES: usize = 24 * 1024 * 1024;
/// On the low side, which leaves room for the reply.
const BYTES_PER_TOKEN: usize = 3;
const TOKENS_PER_IMAGE: usize = 1000;

const LONGEST_PIECE: usize = 256 * 1024;
const SHORTEST_PIECE: usize = 512;
const MAX_PIECES: usize = 16;
const MAX_MESSAGE_BYTES: usize = 32 * 1024;
const MAX_SUMMARY_BYTES: usize = 8 * 1024;
const BRIEF: &str = "Summarise this conversation for the assistant who will continue it. Keep names, facts, \
    numbers, decisions, file paths and unfinished requests. Reply with the summary alone, in under 400 words.";

impl Turn {
    /// Asks for the next reply, and makes room first if it has to.
    pub(crate) async fn ask_with_room(
        &self,
        model: &Model,
        transcript: &mut Transcript,
    ) -> Result<Reply, ProviderError> {
        let before = transcript.history.summary.clone();
        let mut attempts = 0..3;
        if self.would_overflow(model, &transcript.history)
            && let Some(count) = cut(transcript.history.uncovered(), 0)
        {
            // The estimate may be wrong, so a failure here is not yet the turn's.
            let _ = self
                .compact(model, &mut transcript.history, count, CompactionReason::Preflight)
                .await;
        }
        let error = loop {
            let Transcript { history, draft, .. } = transcript;
            let question = Question {
                messages: self.prompt(history).collect(),
                tools: self.options.specs(),
                is_shown: true,
            };
            let overflow = match self.ask(model, &question, draft).await {
                Err(error) if error.cause == Cause::Size && draft.is_empty() => error,
                outcome => return outcome,
            };
            let Some(count) = attempts.find_map(|attempt| cut(history.uncovered(), attempt)) else {
                break overflow;
            };
            if let Err(error) =
                self.compact(model, history, count, CompactionReason::ContextOverflow).await
            {
                break error;
            }
        };
        // It did not help, so the details are not given up for nothing.
        transcript.history.summary = before;
        Err(error)
    }

    fn would_overflow(&self, model: &Model, history: &History) -> bool {
        let Some(window) = model.context_window() else {
            return history.uncovered().iter().map(Message::bytes).sum::<usize>() > PREFLIGHT_BYTES;
        };
        let tools = serde_json::to_string(&self.options.specs()).map_or(0, |json| json.len());
        let (mut bytes, mut tokens) = (0, tools / BYTES_PER_TOKEN);
        for message in self.prompt(history) {
            let images: Vec<usize> = match &*message {
                Message::User { content } | Message::Tool { content, .. } => {
                    content.images().map(|it| it.url.len()).collect()
                }
                _ => Vec::new(),
            };
            bytes += message.bytes();
            tokens += (message.bytes() - images.iter().sum::<usize>()) / BYTES_PER_TOKEN
                + images.len() * TOKENS_PER_IMAGE;
        }
        bytes > PREFLIGHT_BYTES || tokens > window
    }

    /// Folds the next `count` messages into the summary.
    async fn compact(
        &self,
        model: &Model,
        history: &mut History,
        count: usize,
        reason: CompactionReason,
    ) -> Result<(), ProviderError> {
        let event = |phase| Event::Compaction { phase, reason, messages: Some(count) };
        self.events.emit(event(CompactionPhase::Started)).await;
        let earlier = history.summary.as_ref().map(|summary| summary.text.clone());
        let text: String = history.uncovered()[..count].iter().map(as_text).collect();
        let summarised = self.summarise(model, earlier.unwrap_or_default(), &text).await;
        let phase =
            if summarised.is_ok() { CompactionPhase::Finished } else { CompactionPhase::Failed };
        self.events.emit(event(phase)).await;
        history.summary = Some(Summary { covers: history.covered() + count, text: summarised? });
        Ok(())
    }

    /// The text may not fit the model either, so it goes in pieces, each with the summary so far.
    async fn summarise(
        &self,
        model: &Model,
        mut summary: String,
        mut rest: &str,
    ) -> Result<String, ProviderError> {
        let mut size = model
            .context_window()
            .map_or(LONGEST_PIECE, |tokens| tokens.clamp(SHORTEST_PIECE, LONGEST_PIECE));
        let mut pieces_left = MAX_PIECES;
        while !rest.is_empty() && pieces_left > 0 {
            // Of a text that is far too long, the start and the end matter most.
            if pieces_left < MAX_PIECES {
                rest =
                    &rest[rest.ceil_char_boundary(rest.len().saturating_sub(size * pieces_left))..];
            }
            let piece = &rest[..rest.ceil_char_boundary(size)];
            let so_far = if summary.is_empty() {
                String::new()
            } else {
                format!("Summary of its earlier part: {}\n\n", excerpt(&summary, size))
            };
            let messages = [
                Message::System { content: BRIEF.into() },
                Message::User {
                    content: Content::Text(format!("{so_far}{piece}\nNow write the summary.")),
                },
            ];
            let question = Question {
                messages: messages.map(Cow::Owned).into(),
                tools: Vec::new(),
                is_shown: false,
            };
            let mut answer = String::new();
            match self.ask(model, &question, &mut answer).await {
                Ok(_) if answer.trim().is_empty() => {
                    return Err("the model gave an empty summary".to_owned().into());
                }
                Ok(_) => {
                    summary = excerpt(answer.trim(), MAX_SUMMARY_BYTES.min(size));
                    (rest, pieces_left) = (&rest[piece.len()..], pieces_left - 1);
                }
                Err(error) if error.cause == Cause::Size && size > SHORTEST_PIECE => {
                    size = (size.min(piece.len() + so_far.len()) / 2).max(SHORTEST_PIECE);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(summary)
    }
}

/// How many of `messages` to summarise. Each attempt keeps less, and none parts a call from its result.
fn cut(messages: &[Message], attempt: u32) -> Option<usize> {
    let is_result = |message: &Message| matches!(message, Message::Tool { .. });
    let last_step = messages.iter().rposition(|message| !is_result(message))?;
    let count = match attempt {
        0 => {
            let mut room = messages.iter().map(Message::bytes).sum::<usize>() / 4;
            let mut fits = |at: &usize| {
                room.checked_sub(messages[*at].bytes()).map(|left| room = left).is_some()
            };
            let tail = (1..messages.len()).rev().take_while(&mut fits);
            tail.filter(|at| !is_result(&messages[*at])).last().unwrap_or(last_step)
        }
        1 => last_step,
        _ if messages.last().is_some_and(is_result) => messages.len(),
        _ => 0,
    };
    (count > 0).then_some(count)
}

fn as_text(message: &Message) -> String {
    let (speaker, text) = match message {
        Message::System { content } | Message::User { content } => ("User", content.plain()),
        Message::Tool { content, .. } => ("Tool result", content.plain()),
        Message::Assistant { content, tool_calls, .. } => {
            let calls = tool_calls
                .iter()
                .map(|it| format!(" [calls {} {}]", it.function.name, it.function.arguments));
            ("Assistant", content.iter().map(Content::text).chain(calls).collect())
        }
    };
    format!("{speaker}: {}\n", excerpt(&text, MAX_MESSAGE_BYTES))
}
