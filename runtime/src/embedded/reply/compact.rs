//! Compaction: the model summarises the older messages, so that a long conversation can go on.

use jangate_protocol::content::Content;
use jangate_protocol::event::{CompactionPhase, CompactionReason, Event, Message};
use jangate_protocol::excerpt;

use super::Asker;
use super::request::{Destination, Question};
use crate::history::{Entry, History, Prompt, Summary};
use crate::provider::{ErrorKind, Model, ProviderError, Reply};

/// A history of this size is summarised before it is sent, since providers refuse larger requests.
const PREFLIGHT_BYTES: usize = 24 * 1024 * 1024;
/// This is on the low side, which leaves room for the reply.
const BYTES_PER_TOKEN: usize = 3;
const TOKENS_PER_IMAGE: usize = 1000;
/// Spaces are not counted. This is about twice what English takes, and more for other languages.
const MOST_CHARACTERS_PER_TOKEN: usize = 7;
/// A server that reports fewer tokens than this has not cut a prompt to its window.
const SMALLEST_WINDOW: usize = 128;

const LONGEST_PIECE: usize = 256 * 1024;
const SHORTEST_PIECE: usize = 512;
const MAX_SUMMARY_BYTES: usize = 8 * 1024;
const BRIEF: &str = "Summarise this conversation for the assistant who will continue it. Keep names, facts, \
    numbers, decisions, file paths and unfinished requests. Reply with the summary alone, in under 400 words.";

impl Asker<'_> {
    /// Asks for the next reply, and summarises first if the conversation is too long.
    pub(super) async fn ask_with_room(&self, may_retry: bool) -> Result<Reply, ProviderError> {
        let (summary_before, observed) =
            self.history(|it| (it.summary.clone(), observed_window(self.model, it)));
        let window = self.model.context_window().into_iter().chain(observed).min();
        let to_summarise = |attempt| self.history(|it| cut(it.uncovered(), attempt, window));
        let mut question = self.question(may_retry);
        if self.history(|history| would_overflow(&question, history, window))
            && let Some(count) = to_summarise(0)
        {
            // The estimate may be wrong, so the request is still sent if this fails.
            let _ = self.compact(window, count, CompactionReason::Preflight).await;
            question = self.question(may_retry);
        }
        let mut attempts = 0..3;
        let error = loop {
            let fewest = fewest_tokens(&question.prompt);
            let overflow = match self.ask(question, Destination::Client).await {
                Ok(reply) => return Ok(self.note_if_prompt_was_cut(reply, fewest).await),
                Err(error) if error.kind == ErrorKind::ContextOverflow && !self.has_streamed() => {
                    error
                }
                Err(error) => return Err(error),
            };
            let Some(count) = attempts.find_map(to_summarise) else { break overflow };
            if let Err(error) = self.compact(window, count, CompactionReason::ContextOverflow).await
            {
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

    fn question(&self, may_retry: bool) -> Question {
        let prompt = self.history(|it| it.prompt(&self.worker.system_prompt, &self.model.name()));
        Question { prompt, tools: self.worker.tools.specs(), may_retry }
    }

    /// Some servers, such as Ollama, drop the start of a long prompt without saying so.
    async fn note_if_prompt_was_cut(&self, reply: Reply, fewest: usize) -> Reply {
        let reported = reply.usage.and_then(|usage| usize::try_from(usage.prompt_tokens?).ok());
        let prompt_cut_to = reported.filter(|tokens| (SMALLEST_WINDOW..fewest).contains(tokens));
        if let Some(tokens) = prompt_cut_to {
            let text = format!(
                "The model read only {tokens} tokens of the conversation, so its older part will be \
                 summarised. Set the provider's context_window to do that in time."
            );
            self.worker.events.emit(Event::Notice { text }).await;
        }
        Reply { prompt_cut_to, ..reply }
    }

    /// Folds the next `count` entries into the summary, and tells the client.
    async fn compact(
        &self,
        window: Option<usize>,
        count: usize,
        reason: CompactionReason,
    ) -> Result<(), ProviderError> {
        let event = |phase| Event::Compaction { phase, reason, messages: Some(count) };
        self.worker.events.emit(event(CompactionPhase::Started)).await;
        let summarised = self.summarise(window, count).await;
        let phase =
            if summarised.is_ok() { CompactionPhase::Finished } else { CompactionPhase::Failed };
        self.worker.events.emit(event(phase)).await;
        summarised
    }

    /// The profile's limit on steps also bounds a turn's requests for summaries. 0 is no limit.
    fn max_summary_requests(&self) -> u32 {
        self.worker.tools.settings.max_steps
    }

    fn may_request_summary(&self) -> bool {
        let limit = self.max_summary_requests();
        limit == 0 || self.worker.turn.with(|turn| turn.state.summary_requests) < limit
    }

    /// The text may not fit the model either, so it goes in pieces, each with the summary so far.
    async fn summarise(&self, window: Option<usize>, count: usize) -> Result<(), ProviderError> {
        let (texts, summary) =
            self.history(|it| (it.as_text(&self.model.name(), count), it.summary.clone()));
        let (whole, longest) = (texts.concat(), texts.iter().map(String::len).max().unwrap_or(0));
        let mut summary = summary.map(|it| it.text).unwrap_or_default();
        let mut size =
            window.map_or(LONGEST_PIECE, |tokens| tokens.clamp(SHORTEST_PIECE, LONGEST_PIECE));
        let (mut rest, limit) = (&*whole, self.max_summary_requests() as usize);
        let too_long =
            |message: String| Err(ProviderError::new(ErrorKind::ContextOverflow, message));
        while !rest.is_empty() {
            if limit > 0 && longest / size >= limit {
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
            let piece = &rest[..rest.ceil_char_boundary(size)];
            let so_far = if summary.is_empty() {
                String::new()
            } else {
                format!("Summary of its earlier part: {}\n\n", excerpt(&summary, size))
            };
            let mut prompt = Prompt::new(BRIEF);
            prompt.add_user(Content::Text(format!("{so_far}{piece}\nNow write the summary.")));
            let question = Question { prompt, tools: Vec::new(), may_retry: true };
            let mut answer = String::new();
            match self.ask(question, Destination::Private(&mut answer)).await {
                Ok(_) if answer.trim().is_empty() => {
                    let message = "the model gave an empty summary";
                    return Err(ProviderError::new(ErrorKind::Unusable, message));
                }
                Ok(_) => {
                    summary = excerpt(answer.trim(), MAX_SUMMARY_BYTES.min(size));
                    rest = &rest[piece.len()..];
                }
                Err(error) if error.kind == ErrorKind::ContextOverflow && size > SHORTEST_PIECE => {
                    size = (size.min(piece.len() + so_far.len()) / 2).max(SHORTEST_PIECE);
                }
                Err(error) => return Err(error),
            }
        }
        self.extend_summary(count, summary);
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
            self.extend_summary(count, summary);
        }
    }

    /// Sets the summary to `text`, which covers `count` entries more than the last one did.
    fn extend_summary(&self, count: usize, text: String) {
        self.transcript(|transcript| {
            let covers = transcript.history.covered() + count;
            transcript.history.summary = Some(Summary { covers, text });
        });
    }
}

/// The tokens to which `model` cut the prompt of the last answer, if it did.
fn observed_window(model: &Model, history: &History) -> Option<usize> {
    let last = history.uncovered().iter().rev().find_map(Entry::answer)?;
    last.prompt_cut_to.filter(|_| last.author == Some(model.name()))
}

/// A lower bound for the prompt's tokens, under any tokeniser.
fn fewest_tokens(prompt: &Prompt) -> usize {
    let texts = prompt.messages.iter().filter_map(content).map(Content::text);
    texts.map(|it| it.chars().map(letters_in).sum::<usize>()).sum::<usize>()
        / MOST_CHARACTERS_PER_TOKEN
}

/// A Chinese, Japanese or Korean character takes as many tokens as several letters do.
fn letters_in(character: char) -> usize {
    match character {
        _ if character.is_whitespace() => 0,
        '\u{3040}'..='\u{d7af}' => 3,
        _ => 1,
    }
}

fn content(message: &Message) -> Option<&Content> {
    match message {
        Message::System { content } | Message::User { content } | Message::Tool { content, .. } => {
            Some(content)
        }
        Message::Assistant { content, .. } => content.as_ref(),
    }
}

fn would_overflow(question: &Question, history: &History, window: Option<usize>) -> bool {
    let tokens = || {
        let messages = &question.prompt.messages;
        let images = || messages.iter().filter_map(content).flat_map(Content::images);
        let tools = serde_json::to_string(&question.tools).map_or(0, |json| json.len());
        let bytes = tools + messages.iter().map(Message::bytes).sum::<usize>();
        let files = || messages.iter().filter_map(content).flat_map(Content::files);
        let urls = images().map(|it| it.url.len()).chain(files().map(|it| it.file_data.len()));
        (bytes - urls.sum::<usize>()) / BYTES_PER_TOKEN
            + images().count() * TOKENS_PER_IMAGE
            + files().map(|it| it.estimated_tokens()).sum::<usize>()
    };
    // What is withheld from the model counts here, since it is held in memory.
    history.uncovered().iter().map(Entry::bytes).sum::<usize>() > PREFLIGHT_BYTES
        || window.is_some_and(|window| tokens() > window)
}

/// How many of `entries` to summarise. Each attempt keeps less, and none separates a call from its result.
fn cut(entries: &[Entry], attempt: u32, window: Option<usize>) -> Option<usize> {
    let is_result = |entry: &Entry| entry.result().is_some();
    let last_step = entries.iter().rposition(|entry| !is_result(entry)).unwrap_or(0);
    let count = match attempt {
        0 => {
            let quarter =
                entries.iter().map(Entry::bytes).sum::<usize>().min(PREFLIGHT_BYTES * 2) / 4;
            let mut room =
                window.map_or(quarter, |it| quarter.min(it.saturating_mul(BYTES_PER_TOKEN) / 2));
            let mut fits = |at: &usize| {
                room.checked_sub(entries[*at].bytes()).map(|left| room = left).is_some()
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
            let count = cut(&history, 0, Some(window)).unwrap();
            assert!(history[count].result().is_none(), "a window of {window} cuts at {count}");
        }
    }

    #[test]
    fn the_question_to_be_answered_is_never_summarised() {
        assert_eq!([0, 1, 2].map(|attempt| cut(&entries("q"), attempt, Some(1))), [None; 3]);
        assert_eq!(cut(&entries("qaq"), 1, None), Some(2));
        assert_eq!(cut(&entries("qaq"), 2, None), None);
    }
}
