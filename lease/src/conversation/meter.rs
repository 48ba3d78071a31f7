//! Counts the model tokens of a turn that goes around the broker: the demo's, or a command's with keys of its own.
//!
//! A runtime reports usage last, so a request that is cut off would be free. Each is therefore
//! charged an estimate from its size and its output, which the report then replaces.

use jangate_config::Tokens;
use jangate_protocol::event::{Cost, Usage};

use crate::frame::{Milestone, Progress};
use crate::{Charge, Quota};

const BYTES_PER_TOKEN: u64 = 4;
const TOKENS_PER_IMAGE: u64 = 1000;
/// The bytes of an output event that are not its text.
const EVENT_BYTES: usize = 26;
/// The bytes of the notification around that event, without the session's id.
const NOTIFICATION_BYTES: usize = 122;
/// Far above any context, so that a runtime's wild figure cannot overflow a total.
const MAX_REQUEST_TOKENS: u64 = 1 << 32;
const MAX_OPEN_REQUESTS: usize = 256;

#[derive(Default)]
struct Request {
    /// The subagent's run, or empty for the turn's own.
    run: String,
    provider: String,
    model: String,
    tokens: Tokens,
    cost: Option<Cost>,
    is_over: bool,
    is_changed: bool,
    charge: Option<Box<dyn Charge>>,
}

#[derive(Default)]
pub(super) struct Meter {
    /// Those that are open, and those that have ended since the last charge.
    requests: Vec<Request>,
    /// Until a model has answered, a request may still be on its way to the broker.
    has_heard_model: bool,
    /// The model has been used since the last charge and the last usage report.
    is_spending: bool,
}

impl Meter {
    pub(super) fn output(&mut self, line_bytes: usize, session_id_bytes: usize) {
        self.add_output("", line_bytes.saturating_sub(NOTIFICATION_BYTES + session_id_bytes));
    }

    pub(super) fn progress(&mut self, Progress { run, milestone, was_refused }: &Progress) {
        if *was_refused && let Some(refused) = self.end(run).filter(|it| it.tokens.output == 0) {
            refused.tokens = Tokens::default();
        }
        match milestone {
            Milestone::Request { provider, model, text_bytes, images, pdf_tokens } => {
                self.end(run);
                let request = self.open(run);
                (request.provider, request.model) =
                    (provider.clone().unwrap_or_default(), model.clone());
                request.tokens.input = text_bytes
                    .div_ceil(BYTES_PER_TOKEN)
                    .saturating_add(images * TOKENS_PER_IMAGE)
                    .saturating_add(*pdf_tokens)
                    .min(MAX_REQUEST_TOKENS);
                self.is_spending = true;
            }
            Milestone::Output(event_bytes) => self.add_output(run, *event_bytes),
            Milestone::Usage(usage) => {
                let request = self.open(run);
                request.tokens = reported(usage).unwrap_or(request.tokens);
                (request.cost, request.is_over) = (usage.cost, true);
                // If this request was the turn's last, its answer is whole and must not be
                // interrupted. If another follows, that one is judged against the budget.
                (self.has_heard_model, self.is_spending) = (true, false);
            }
            Milestone::RunEnded => _ = self.end(run),
            _ => {}
        }
    }

    /// Charges what has changed. Returns whether any of it is new spending.
    pub(super) fn charge(&mut self, quota: &dyn Quota) -> bool {
        if self.requests.is_empty() {
            return false;
        }
        let (is_brokered, has_heard_model) = (quota.has_used_broker(), self.has_heard_model);
        self.requests.retain_mut(|request| {
            if !is_brokered && request.is_changed && (has_heard_model || request.is_over) {
                let open = || quota.open_charge(&request.provider, &request.model);
                request.charge.get_or_insert_with(open).set(request.tokens, request.cost);
                request.is_changed = false;
            }
            !request.is_over
        });
        has_heard_model && std::mem::take(&mut self.is_spending) && !is_brokered
    }

    /// Estimates that were never corrected stand, except for a request that was stopped on its way to the broker.
    pub(super) fn end_turn(&mut self, quota: &dyn Quota, is_brokered: impl Fn(&str) -> bool) {
        self.requests.retain(|request| self.has_heard_model || !is_brokered(&request.provider));
        self.has_heard_model = true;
        self.charge(quota);
        *self = Self::default();
    }

    fn add_output(&mut self, run: &str, event_bytes: usize) {
        let tokens = (event_bytes.saturating_sub(EVENT_BYTES) as u64 / BYTES_PER_TOKEN).max(1);
        self.open(run).tokens.output += tokens;
        (self.has_heard_model, self.is_spending) = (true, true);
    }

    fn position(&self, run: &str) -> Option<usize> {
        self.requests.iter().rposition(|it| !it.is_over && it.run == run)
    }

    fn open(&mut self, run: &str) -> &mut Request {
        let position = self.position(run).unwrap_or_else(|| {
            if let Some(surplus) =
                self.requests.iter_mut().filter(|it| !it.is_over).nth(MAX_OPEN_REQUESTS - 1)
            {
                surplus.is_over = true;
            }
            self.requests.push(Request { run: run.into(), ..Request::default() });
            self.requests.len() - 1
        });
        let request = &mut self.requests[position];
        request.is_changed = true;
        request
    }

    fn end(&mut self, run: &str) -> Option<&mut Request> {
        self.position(run)?;
        let request = self.open(run);
        request.is_over = true;
        Some(request)
    }
}

/// `None` for zeros, which some servers report and no request costs.
fn reported(usage: &Usage) -> Option<Tokens> {
    let count = |count: Option<u64>| count.unwrap_or(0).min(MAX_REQUEST_TOKENS);
    let (output, total) = (count(usage.completion_tokens), count(usage.total_tokens));
    let prompt = count(usage.prompt_tokens.or(Some(total.saturating_sub(output))));
    let cached_input = count(usage.cached_tokens).min(prompt);
    let cache_write = count(usage.cache_write_tokens).min(prompt - cached_input);
    let (input, output) =
        (prompt - cached_input - cache_write, output.max(total.saturating_sub(prompt)));
    (prompt + output > 0).then_some(Tokens {
        input,
        cached_input,
        cache_write,
        cache_write_1h: 0,
        output,
    })
}
