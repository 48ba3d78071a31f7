//! Counts a turn's model tokens as it goes.
//!
//! A provider reports usage last, so a request that is cut off would be free. Each is therefore
//! charged an estimate from its size and its output, which the report then corrects.

use crate::frame::{Milestone, Progress};

const BYTES_PER_TOKEN: u64 = 4;
const TOKENS_PER_IMAGE: u64 = 1000;
/// The bytes of an output event that are not its text.
const EVENT_BYTES: usize = 26;
/// The bytes of the notification around that event, without the session's id.
const NOTIFICATION_BYTES: usize = 122;
/// Far above any context, so that a runtime's wild figure cannot overflow a total.
const MAX_REQUEST_TOKENS: u64 = 1 << 32;
const MAX_OPEN_REQUESTS: usize = 256;

#[derive(Debug, Default, Clone, Copy)]
struct Estimate {
    tokens: u64,
    has_output: bool,
}

#[derive(Debug, Default)]
pub(super) struct Meter {
    /// The estimate for the turn's own request whose usage has not been reported yet.
    own: Estimate,
    subagents: Vec<(String, Estimate)>,
    uncharged: i64,
    /// The model has been used since the last charge and the last usage report.
    is_spending: bool,
    turn_total: i64,
}

impl Meter {
    pub(super) fn output(&mut self, line_bytes: usize, session_id_bytes: usize) {
        self.add_output("", line_bytes.saturating_sub(NOTIFICATION_BYTES + session_id_bytes));
    }

    pub(super) fn progress(&mut self, Progress { run, milestone, was_refused }: &Progress) {
        if *was_refused {
            let refused = std::mem::take(self.estimate(run));
            self.add(if refused.has_output { 0 } else { -(refused.tokens as i64) });
        }
        match milestone {
            Milestone::Request { text_bytes, images, pdf_tokens, .. } => {
                let tokens = text_bytes
                    .div_ceil(BYTES_PER_TOKEN)
                    .saturating_add(images * TOKENS_PER_IMAGE)
                    .saturating_add(*pdf_tokens)
                    .min(MAX_REQUEST_TOKENS);
                *self.estimate(run) = Estimate { tokens, has_output: false };
                self.spend(tokens);
            }
            Milestone::Output(event_bytes) => self.add_output(run, *event_bytes),
            Milestone::Usage(usage) => {
                let parts = usage
                    .prompt_tokens
                    .zip(usage.completion_tokens)
                    .map(|(a, b)| a.saturating_add(b));
                let estimate = std::mem::take(self.estimate(run)).tokens;
                // This request is over. If it was the turn's last, its answer is whole and must not
                // be interrupted. If another follows, that one is judged against the budget.
                self.is_spending = false;
                // Some servers report zeros, which no request costs.
                let reported = usage.total_tokens.max(parts).filter(|tokens| *tokens > 0);
                self.add(
                    reported.unwrap_or(estimate).min(MAX_REQUEST_TOKENS) as i64 - estimate as i64,
                );
            }
            Milestone::RunEnded => self.subagents.retain(|(open, _)| open != run),
            _ => {}
        }
    }

    /// What to charge since the last call, and whether any of it is new spending.
    pub(super) fn take(&mut self) -> Option<(i64, bool)> {
        let charge = (std::mem::take(&mut self.uncharged), std::mem::take(&mut self.is_spending));
        (charge != (0, false)).then_some(charge)
    }

    /// The turn's total. Estimates that were never corrected stand.
    pub(super) fn end_turn(&mut self) -> u64 {
        (self.own, self.subagents) = Default::default();
        std::mem::take(&mut self.turn_total).max(0) as u64
    }

    fn add_output(&mut self, run: &str, event_bytes: usize) {
        let tokens = (event_bytes.saturating_sub(EVENT_BYTES) as u64 / BYTES_PER_TOKEN).max(1);
        let estimate = self.estimate(run);
        *estimate = Estimate { tokens: estimate.tokens + tokens, has_output: true };
        self.spend(tokens);
    }

    fn spend(&mut self, tokens: u64) {
        self.is_spending = true;
        self.add(tokens as i64);
    }

    fn add(&mut self, tokens: i64) {
        self.uncharged += tokens;
        self.turn_total += tokens;
    }

    fn estimate(&mut self, run: &str) -> &mut Estimate {
        if run.is_empty() {
            return &mut self.own;
        }
        let position =
            self.subagents.iter().position(|(open, _)| open == run).unwrap_or_else(|| {
                self.subagents.truncate(MAX_OPEN_REQUESTS - 1);
                self.subagents.push((run.into(), Estimate::default()));
                self.subagents.len() - 1
            });
        &mut self.subagents[position].1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own(milestone: Milestone) -> Progress {
        Progress { run: String::new(), milestone, was_refused: false }
    }

    #[test]
    fn a_finished_request_is_not_new_spending_but_the_next_one_is() {
        let mut meter = Meter::default();
        let request = own(Milestone::Request {
            provider: None,
            model: "m".into(),
            text_bytes: 40,
            images: 0,
            pdf_tokens: 0,
        });
        meter.progress(&request);
        meter.output(200, 0);
        let usage = serde_json::from_str(r#"{"total_tokens": 1234}"#).unwrap();
        meter.progress(&own(Milestone::Usage(usage)));
        assert_eq!(meter.take(), Some((1234, false)));
        meter.progress(&request);
        assert_eq!(meter.take(), Some((10, true)));
    }
}
