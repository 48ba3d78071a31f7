//! Compaction: the model summarises the older messages, so that a long conversation can go on.

use jangate_protocol::content::Content;
use jangate_protocol::event::{CompactionPhase, CompactionReason, Event};
use jangate_protocol::excerpt;

use super::request::{Destination, Question};
use super::window::Window;
use super::{Asker, token_estimate};
use crate::agent::Stop;
use crate::history::{Entry, Prompt, PromptSize};
use crate::provider::{ErrorKind, Model, ProviderError, Reply};

/// A history of this size is summarised before it is sent, since providers refuse larger requests.
const PREFLIGHT_BYTES: usize = 24 * 1024 * 1024;
/// A server that reports fewer tokens than this has not cut a prompt to its window.
const SMALLEST_WINDOW: usize = 128;

/// How many ways [`cut`] has to shorten a history.
const ATTEMPTS: u32 = 3;
const LONGEST_PIECE: usize = 256 * 1024;
const SHORTEST_PIECE: usize = 512;
const MAX_SUMMARY_BYTES: usize = 8 * 1024;
/// The fewest model tokens of text in a piece, however small the window is.
const FEWEST_PIECE_TOKENS: usize = 64;
/// Fields of `extra` that are about tools or the answer's form. A request for a summary has neither.
const NOT_FOR_SUMMARIES: [&str; 5] =
    ["tools", "tool_choice", "toolConfig", "parallel_tool_calls", "response_format"];
const BRIEF: &str = "Summarise this conversation for the assistant who will continue it. Keep names, facts, \
    numbers, decisions, file paths and unfinished requests. Reply with the summary alone, in under 400 words.";

impl Asker<'_> {
    /// Asks for the next reply, and summarises first if the conversation is too long.
    pub(super) async fn ask_with_room(&self, may_retry: bool) -> Result<Reply, ProviderError> {
        let (summary_before, window) =
            self.history(|it| (it.summary.clone(), Window::of(self.model, it)));
        let to_summarise = |attempt| self.history(|it| cut(it.uncovered(), attempt, window));
        let mut question = self.question_that_fits(window, may_retry).await?;
        let mut attempts = 0..ATTEMPTS;
        let error = loop {
            let fewest = token_estimate::fewest(&question.prompt.messages);
            let estimated = window.map(|it| it.estimate(&question));
            let overflow = match self.ask_for_answer(question).await {
                Ok(reply) => {
                    // A count below `fewest` is not that of the whole prompt.
                    let sizes = prompt_tokens(&reply).filter(|it| *it > fewest).zip(estimated);
                    let prompt_size =
                        sizes.map(|(reported, estimated)| PromptSize { reported, estimated });
                    let reply = Reply { prompt_size, ..reply };
                    return Ok(self.note_if_prompt_was_cut(reply, fewest).await);
                }
                Err(error) if error.kind == ErrorKind::ContextOverflow && !self.has_streamed() => {
                    error
                }
                Err(error) => return Err(error),
            };
            let Some(count) = attempts.find_map(to_summarise) else { break overflow };
            if let Err(error) = self.compact(count, CompactionReason::ContextOverflow).await {
                break error;
            }
            question = self.question(may_retry);
        };
        // The new summary did not help, so it is undone. If it only ran out of requests, it stays, and
        // the next turn continues it.
        if self.may_request_summary() {
            self.transcript(|transcript| transcript.history.summary = summary_before);
        }
        Err(error)
    }

    /// Summarises more and more, until the request should fit. The estimate may be wrong, so the
    /// request is returned even if that fails, unless other settings or a fallback would mend that.
    async fn question_that_fits(
        &self,
        window: Option<Window>,
        may_retry: bool,
    ) -> Result<Question, ProviderError> {
        let mut question = self.question(may_retry);
        for attempt in 0..ATTEMPTS {
            // What is withheld from the model counts here, since it is held in memory.
            let bytes: usize = self.history(|it| it.uncovered().iter().map(Entry::bytes).sum());
            let overflows = |window: Window| {
                !window.fits(&question) && (attempt == 0 || window.has_room_for_history(&question))
            };
            if !((attempt == 0 && bytes > PREFLIGHT_BYTES) || window.is_some_and(overflows)) {
                break;
            }
            let Some(count) = self.history(|it| cut(it.uncovered(), attempt, window)) else {
                continue;
            };
            let compacted = self.compact(count, CompactionReason::Preflight).await;
            question = self.question(may_retry);
            match compacted {
                Ok(()) => {}
                Err(error) if error.has_taught => return Err(error),
                Err(error) if self.has_fallback && is_outage(error.kind) => return Err(error),
                Err(_) => break,
            }
        }
        Ok(question)
    }

    pub(super) fn question(&self, may_retry: bool) -> Question {
        let mut prompt =
            self.history(|it| it.prompt(&self.worker.system_prompt, &self.model.name()));
        self.tools.translate_arguments(&mut prompt);
        Question { prompt, tools: self.tools.specs(), output: None, may_retry }
    }

    /// Some servers, such as Ollama, drop the start of a long prompt without saying so.
    async fn note_if_prompt_was_cut(&self, reply: Reply, fewest: usize) -> Reply {
        let prompt_cut_to =
            prompt_tokens(&reply).filter(|tokens| (SMALLEST_WINDOW..fewest).contains(tokens));
        if let Some(tokens) = prompt_cut_to {
            let text = format!(
                "The model read only {tokens} tokens of the conversation, so its older part will be \
                 summarised. Set the model's context_window to do that in time."
            );
            self.worker.events.emit(Event::Notice { text }).await;
        }
        Reply { prompt_cut_to, ..reply }
    }

    /// Folds the next `count` entries into the summary, and tells the client.
    async fn compact(&self, count: usize, reason: CompactionReason) -> Result<(), ProviderError> {
        let event = |phase| Event::Compaction { phase, reason, messages: Some(count) };
        self.worker.events.emit(event(CompactionPhase::Started)).await;
        let model = self.model_for_summaries();
        let summarised = Asker { model: &model, ..*self }.summarise(count).await;
        let phase =
            if summarised.is_ok() { CompactionPhase::Finished } else { CompactionPhase::Failed };
        self.worker.events.emit(event(phase)).await;
        summarised
    }

    /// It has the operator's settings alone. A client's, such as a `maxTokens` of 5, are for its answers.
    fn model_for_summaries(&self) -> Model {
        let mut model = self.model.clone();
        model.settings = self.worker.session.providers.settings_of(&model.provider, &model.id);
        model.settings.extra.retain(|key, _| !NOT_FOR_SUMMARIES.contains(&key.as_str()));
        model
    }

    /// The profile's limit on steps also bounds a turn's requests for summaries. 0 is no limit.
    fn max_summary_requests(&self) -> u32 {
        self.tools.settings.max_steps
    }

    fn may_request_summary(&self) -> bool {
        let limit = self.max_summary_requests();
        limit == 0 || self.worker.turn.with(|turn| turn.state.summary_requests) < limit
    }

    /// The text may not fit the model either, so it goes in pieces, each with the summary so far.
    async fn summarise(&self, count: usize) -> Result<(), ProviderError> {
        let (texts, summary) =
            self.history(|it| (it.as_text(&self.model.name(), count), it.summary.clone()));
        let whole = texts.concat();
        let mut summary = summary.map(|it| it.text).unwrap_or_default();
        // Model tokens for a piece and the summary so far. The rest is for the brief, and for errors.
        let room = self.history(|it| Window::of(self.model, it)).map_or(usize::MAX, |window| {
            let room = window.for_new_text() * 3 / 4;
            room.saturating_sub(token_estimate::of_text(BRIEF)).max(FEWEST_PIECE_TOKENS)
        });
        let most_bytes = texts.iter().map(String::len).max().unwrap_or(0);
        let most_tokens = texts.iter().map(|it| token_estimate::of_text(it)).max().unwrap_or(0);
        // A refusal halves this limit in bytes.
        let mut size = LONGEST_PIECE;
        let (mut rest, limit) = (&*whole, self.max_summary_requests() as usize);
        let too_long =
            |message: String| Err(ProviderError::new(ErrorKind::ContextOverflow, message));
        while !rest.is_empty() {
            if limit > 0 && (most_bytes / size).max(most_tokens / room) >= limit {
                return too_long(format!(
                    "a message is too long for this model to summarise in {limit} requests; use a model with a larger context, or edit it out"
                ));
            }
            if !self.may_request_summary() {
                self.keep_partial_summary(&texts, whole.len() - rest.len(), summary);
                return too_long(format!(
                    "the conversation was not summarised in {limit} requests; send again to go on with that"
                ));
            }
            self.worker.turn.with(|turn| turn.state.summary_requests += 1);
            let so_far = if summary.is_empty() {
                String::new()
            } else {
                format!("Summary of its earlier part: {}\n\n", shortened(&summary, size, room / 2))
            };
            let left = room.saturating_sub(token_estimate::of_text(&so_far)).max(room / 4);
            let piece = token_estimate::start_within(&rest[..rest.ceil_char_boundary(size)], left);
            let mut prompt = Prompt::new(BRIEF);
            prompt.add_user(Content::Text(format!("{so_far}{piece}\nNow write the summary.")));
            let question = Question { prompt, tools: Vec::new(), output: None, may_retry: true };
            let mut answer = String::new();
            match self.ask(question, Destination::Private(&mut answer)).await {
                // Its text would take the place of the whole conversation.
                Ok(reply) if Stop::of(&reply.stop_reason) == Stop::Filtered => {
                    let message = "the model refused to summarise the conversation";
                    return Err(ProviderError::new(ErrorKind::ContentRefused, message));
                }
                Ok(_) if answer.trim().is_empty() => {
                    let message = "the model gave an empty summary";
                    return Err(ProviderError::new(ErrorKind::Unusable, message));
                }
                Ok(_) => {
                    summary = shortened(answer.trim(), MAX_SUMMARY_BYTES.min(size), room / 2);
                    rest = &rest[piece.len()..];
                }
                Err(error) if error.kind == ErrorKind::ContextOverflow && size > SHORTEST_PIECE => {
                    size = (size.min(piece.len() + so_far.len()) / 2).max(SHORTEST_PIECE);
                }
                Err(error) => return Err(error),
            }
        }
        self.transcript(|it| it.history.extend_summary(count, summary));
        Ok(())
    }

    /// Keeps a summary of the first `read` bytes of `texts`. It covers only entries that were read
    /// whole, and never a call without its results.
    fn keep_partial_summary(&self, texts: &[String], mut read: usize, summary: String) {
        let done = texts.iter().map_while(|it| read.checked_sub(it.len()).map(|left| read = left));
        let done = done.count();
        let count =
            self.history(|it| it.uncovered()[..=done].iter().rposition(|it| it.result().is_none()));
        if let Some(count @ 1..) = count {
            self.transcript(|it| it.history.extend_summary(count, summary));
        }
    }
}

/// Whether the next request would only wait to fail in the same way.
fn is_outage(kind: ErrorKind) -> bool {
    kind.is_transient() || kind == ErrorKind::TimedOut
}

fn prompt_tokens(reply: &Reply) -> Option<usize> {
    usize::try_from(reply.usage?.prompt_tokens?).ok()
}

fn shortened(text: &str, bytes: usize, tokens: usize) -> String {
    excerpt(text, bytes.min(token_estimate::start_within(text, tokens).len()))
}

/// How many of `entries` to summarise. Each attempt keeps less, and none separates a call from its result.
fn cut(entries: &[Entry], attempt: u32, window: Option<Window>) -> Option<usize> {
    let is_result = |entry: &Entry| entry.result().is_some();
    let last_step = entries.iter().rposition(|entry| !is_result(entry)).unwrap_or(0);
    let count = match attempt {
        0 => {
            let mut bytes =
                entries.iter().map(Entry::bytes).sum::<usize>().min(PREFLIGHT_BYTES * 2) / 4;
            let mut tokens = window.map_or(0, |it| it.for_new_text() / 3);
            let take = |room: &mut usize, size| room.checked_sub(size).map(|left| *room = left);
            let mut fits = |at: &usize| {
                let entry = &entries[*at];
                take(&mut bytes, entry.bytes()).is_some()
                    && take(&mut tokens, window.map_or(0, |it| it.of_entry(entry))).is_some()
            };
            let tail = (1..entries.len()).rev().take_while(&mut fits);
            tail.filter(|at| !is_result(&entries[*at])).last().unwrap_or(last_step)
        }
        1 => last_step,
        _ if entries.last().is_some_and(is_result) => entries.len(),
        _ => 0,
    };
    (count > 0).then_some(count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Answer, Body, CallResult};

    /// `q` is a question, `a` an answer and `r` a result.
    fn entries(shape: &str) -> Vec<Entry> {
        let entry = |letter| match letter {
            'q' => Entry::input("x".repeat(100).as_str().into(), None),
            'a' => Entry::new(Body::Answer(Answer::default())),
            _ => Entry::new(Body::Result(CallResult::unanswered("c".into()))),
        };
        shape.chars().map(entry).collect()
    }

    #[test]
    fn each_attempt_summarises_more_and_keeps_calls_with_their_results() {
        let history = entries("qarraqaqarraqarr");
        let counts = [0, 1, 2].map(|attempt| cut(&history, attempt, None).unwrap());
        assert!(counts.is_sorted() && counts[1..] == [13, 16], "{counts:?}");
        for window in 1..400 {
            let count = cut(&history, 0, Some(Window::for_prompt(window))).unwrap();
            assert!(history[count].result().is_none(), "a window of {window} cuts at {count}");
        }
    }

    #[test]
    fn the_question_to_be_answered_is_never_summarised() {
        assert_eq!(
            [0, 1, 2].map(|attempt| cut(&entries("q"), attempt, Some(Window::for_prompt(1)))),
            [None; 3]
        );
        assert_eq!(cut(&entries("qaq"), 1, None), Some(2));
        assert_eq!(cut(&entries("qaq"), 2, None), None);
    }
}
