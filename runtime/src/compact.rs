//! Compaction: the model summarises the older messages, so that a long conversation can go on.

use std::sync::atomic::Ordering;

use jangate_protocol::content::Content;
use jangate_protocol::event::{CompactionPhase, CompactionReason, Event, Message};
use jangate_protocol::excerpt;

use crate::ask::Question;
use crate::history::{Entry, History, Prompt, Summary};
use crate::provider::{ErrorKind, Model, ProviderError, Reply};
use crate::transcript::Transcript;
use crate::turn::Turn;

/// Below what providers take in one request, and half of what this runtime would send.
const PREFLIGHT_BYTES: usize = 24 * 1024 * 1024;
/// On the low side, which leaves room for the reply.
const BYTES_PER_TOKEN: usize = 3;
const TOKENS_PER_IMAGE: usize = 1000;
/// Without spaces. This is about twice what English takes, and more for other languages.
const MOST_CHARACTERS_PER_TOKEN: usize = 7;
/// A server that reports fewer tokens than this has not cut a prompt to its window.
const SMALLEST_WINDOW: usize = 128;

const LONGEST_PIECE: usize = 256 * 1024;
const SHORTEST_PIECE: usize = 512;
const MAX_SUMMARY_BYTES: usize = 8 * 1024;
const BRIEF: &str = "Summarise this conversation for the assistant who will continue it. Keep names, facts, \
    numbers, decisions, file paths and unfinished requests. Reply with the summary alone, in under 400 words.";

impl Turn {
    /// Asks for the next reply, and makes room first if it has to.
    pub(crate) async fn ask_with_room(
        &self,
        model: &Model,
        transcript: &mut Transcript,
        may_retry: bool,
    ) -> Result<Reply, ProviderError> {
        let before = transcript.history.summary.clone();
        let mut attempts = 0..3;
        let window = model
            .context_window()
            .into_iter()
            .chain(observed_window(model, &transcript.history))
            .min();
        let mut question = self.question(model, &transcript.history, may_retry);
        if would_overflow(&question, &transcript.history, window)
            && let Some(count) = cut(transcript.history.uncovered(), 0, window)
        {
            // The estimate may be wrong, so a failure here is not yet the turn's.
            let _ = self
                .compact(model, window, &mut transcript.history, count, CompactionReason::Preflight)
                .await;
            question = self.question(model, &transcript.history, may_retry);
        }
        let error = loop {
            let Transcript { history, draft, .. } = transcript;
            let fewest = fewest_tokens(&question.prompt);
            let overflow = match self.ask(model, question, draft).await {
                Ok(reply) => return Ok(self.checked_for_a_cut(reply, fewest).await),
                Err(error) if error.kind == ErrorKind::ContextOverflow && draft.is_empty() => error,
                Err(error) => return Err(error),
            };
            let Some(count) =
                attempts.find_map(|attempt| cut(history.uncovered(), attempt, window))
            else {
                break overflow;
            };
            if let Err(error) =
                self.compact(model, window, history, count, CompactionReason::ContextOverflow).await
            {
                break error;
            }
            question = self.question(model, history, may_retry);
        };
        // It did not help, so the details are not given up for nothing. One that ran out of requests goes on next turn.
        if self.summaries_left() > 0 {
            transcript.history.summary = before;
        }
        Err(error)
    }

    fn question(&self, model: &Model, history: &History, may_retry: bool) -> Question {
        let prompt = history.prompt(&self.options.system_prompt, &model.name());
        Question { prompt, tools: self.options.specs(), is_shown: true, may_retry }
    }

    /// Some servers, such as Ollama, drop the start of a long prompt and say nothing of it.
    async fn checked_for_a_cut(&self, reply: Reply, fewest: usize) -> Reply {
        let reported = reply.usage.and_then(|usage| usize::try_from(usage.prompt_tokens?).ok());
        let prompt_cut_to = reported.filter(|tokens| (SMALLEST_WINDOW..fewest).contains(tokens));
        if let Some(tokens) = prompt_cut_to {
            let text = format!(
                "The model read only {tokens} tokens of the conversation, so its older part will be \
                 summarised. Set the provider's context_window to do that in time."
            );
            self.events.emit(Event::Notice { text }).await;
        }
        Reply { prompt_cut_to, ..reply }
    }

    /// Folds the next `count` messages into the summary.
    async fn compact(
        &self,
        model: &Model,
        window: Option<usize>,
        history: &mut History,
        count: usize,
        reason: CompactionReason,
    ) -> Result<(), ProviderError> {
        let event = |phase| Event::Compaction { phase, reason, messages: Some(count) };
        self.events.emit(event(CompactionPhase::Started)).await;
        let summarised = self.summarise(model, window, history, count).await;
        let phase =
            if summarised.is_ok() { CompactionPhase::Finished } else { CompactionPhase::Failed };
        self.events.emit(event(phase)).await;
        summarised
    }

    /// The profile's limit of steps bounds a turn's requests for summaries too, apart from its steps.
    fn summaries_left(&self) -> usize {
        match self.options.tools.settings.max_steps {
            0 => usize::MAX,
            limit => limit.saturating_sub(self.requests.summaries.load(Ordering::Relaxed)) as usize,
        }
    }

    /// The text may not fit the model either, so it goes in pieces, each with the summary so far.
    async fn summarise(
        &self,
        model: &Model,
        window: Option<usize>,
        history: &mut History,
        count: usize,
    ) -> Result<(), ProviderError> {
        let texts = history.as_text(&model.name(), count);
        let (whole, longest) = (texts.concat(), texts.iter().map(String::len).max().unwrap_or(0));
        let mut summary = history.summary.as_ref().map(|it| it.text.clone()).unwrap_or_default();
        let mut size =
            window.map_or(LONGEST_PIECE, |tokens| tokens.clamp(SHORTEST_PIECE, LONGEST_PIECE));
        let (mut rest, limit) = (&*whole, self.options.tools.settings.max_steps as usize);
        let too_long =
            |message: String| Err(ProviderError::new(ErrorKind::ContextOverflow, message));
        while !rest.is_empty() {
            if limit > 0 && longest / size >= limit {
                return too_long(format!(
                    "a message is too long for this model to summarise in {limit} requests; use a model with a larger context, or edit it out"
                ));
            }
            if self.summaries_left() == 0 {
                let mut read = whole.len() - rest.len();
                let done = texts
                    .iter()
                    .map_while(|it| read.checked_sub(it.len()).map(|left| read = left))
                    .count();
                let done =
                    history.uncovered()[..=done].iter().rposition(|it| it.result().is_none());
                if let Some(done @ 1..) = done {
                    history.summary =
                        Some(Summary { covers: history.covered() + done, text: summary });
                }
                return too_long(format!(
                    "the conversation was not summarised in {limit} requests; send again to go on with that"
                ));
            }
            self.requests.summaries.fetch_add(1, Ordering::Relaxed);
            let piece = &rest[..rest.ceil_char_boundary(size)];
            let so_far = if summary.is_empty() {
                String::new()
            } else {
                format!("Summary of its earlier part: {}\n\n", excerpt(&summary, size))
            };
            let mut prompt = Prompt::new(BRIEF);
            prompt.add_user(Content::Text(format!("{so_far}{piece}\nNow write the summary.")));
            let question = Question { prompt, tools: Vec::new(), is_shown: false, may_retry: true };
            let mut answer = String::new();
            match self.ask(model, question, &mut answer).await {
                Ok(_) if answer.trim().is_empty() => {
                    return Err(ProviderError::new(
                        ErrorKind::Unusable,
                        "the model gave an empty summary",
                    ));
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
        history.summary = Some(Summary { covers: history.covered() + count, text: summary });
        Ok(())
    }
}

/// The tokens to which `model` cut the prompt of the last answer, if it did.
fn observed_window(model: &Model, history: &History) -> Option<usize> {
    let last = history.uncovered().iter().rev().find_map(Entry::answer)?;
    last.prompt_cut_to.filter(|_| last.author == Some(model.name()))
}

/// No tokeniser makes fewer of its text.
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
        (bytes - images().map(|it| it.url.len()).sum::<usize>()) / BYTES_PER_TOKEN
            + images().count() * TOKENS_PER_IMAGE
    };
    // What is withheld from the model counts here, since it is held in memory.
    history.uncovered().iter().map(Entry::bytes).sum::<usize>() > PREFLIGHT_BYTES
        || window.is_some_and(|window| tokens() > window)
}

/// How many of `entries` to summarise. Each attempt keeps less, and none parts a call from its result.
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
