//! Structured output: a turn with a schema completes only with a value that satisfies it.

use jangate_protocol::event::{Event, Usage};
use jangate_protocol::json::{self, Unparsed};
use jangate_protocol::rpc::FailureKind;
use jangate_protocol::stream_json::without_reasoning;
use serde::{Deserialize, Serialize};

use super::AgentId::{self, Main};
use super::{Action, Phase, Turn};
use crate::agent::{Failure, Outcome, Stop};
use crate::history::{Answer, Entry};
use crate::tools::validate::OutputError;

const MAX_CORRECTIONS: u32 = 2;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct OutputState {
    /// How often the model has been asked to answer again.
    corrections: u32,
    /// The provider took a request only without the schema's native form, so that is not sent again.
    pub(crate) is_format_refused: bool,
}

impl OutputState {
    pub(super) fn is_possible(&self) -> bool {
        self.corrections <= MAX_CORRECTIONS
    }

    pub(crate) fn is_last_chance(&self) -> bool {
        self.corrections == MAX_CORRECTIONS
    }
}

impl Turn {
    /// The schema that the agent's final answer has to satisfy. A subagent's question never has one.
    pub(crate) fn output_schema(&mut self, id: AgentId) -> Option<&str> {
        self.transcript(id).question()?.output_schema()
    }

    /// Takes the main agent's final answer in a turn with a schema. Its text is the draft.
    pub(super) fn judge_answer(
        &mut self,
        answer: Answer,
        stop_reason: String,
        usage: Option<Usage>,
    ) {
        let value = value_in(&self.transcript(Main).draft);
        self.transcript(Main).commit_answer(answer);
        // The start of a value can be a value too, as 12 is of 1234.
        if Stop::of(&stop_reason) != Stop::Whole {
            return self.reject_broken_reply(stop_reason);
        }
        match value {
            Ok(value) => {
                let outcome = Outcome::Completed { stop_reason, usage, output: Some(value) };
                self.state.main.phase = Phase::ChecksOutput(outcome);
                self.request_output_check();
            }
            Err(why) => self.correct(&format!("it is not JSON ({why})")),
        }
    }

    /// For a reply that is not whole, and that would end a turn without a schema.
    pub(super) fn reject_broken_reply(&mut self, stop_reason: String) {
        match Stop::of(&stop_reason) {
            Stop::Cut => self.correct("it was too long, and was cut off"),
            Stop::Filtered => self.fail_as_refused(stop_reason),
            Stop::Unfinished | Stop::Whole => {
                self.correct(&format!("it was not completed ({stop_reason})"));
            }
        }
    }

    pub(super) fn request_output_check(&mut self) {
        let schema = self.output_schema(Main).map(String::from);
        if let Phase::ChecksOutput(Outcome::Completed { output: Some(output), .. }) =
            &self.state.main.phase
            && let Some(schema) = schema
        {
            self.actions.push_back(Action::CheckOutput { schema, output: output.clone() });
        }
    }

    pub(crate) fn output_checked(&mut self, verdict: Result<(), OutputError>) {
        let Phase::ChecksOutput(outcome) = &self.state.main.phase else { return };
        let outcome = outcome.clone();
        let is_steered = !self.state.main.steers.is_empty() && self.limit_reached(Main).is_none();
        match verdict {
            Ok(()) if is_steered => self.state.main.phase = Phase::BeforeStep,
            Ok(()) => {
                // Jan's `messages_updated` leaves out the final answer.
                let answer = self.transcript(Main).history.entries.pop();
                let update = self.messages_update(Main);
                self.transcript(Main).history.entries.extend(answer);
                self.actions.extend(update);
                self.end(Main, outcome);
            }
            Err(OutputError::Mismatch(why)) => self.correct(&why),
            Err(error @ OutputError::TooCostly) => self.fail(FailureKind::InvalidOutput, error),
            Err(error @ OutputError::CheckFailed(_)) => self.fail(FailureKind::Internal, error),
        }
    }

    /// Tells the model what was wrong with its answer, if it may still answer again.
    fn correct(&mut self, why: &str) {
        let wrong = "the model's answer does not satisfy outputSchema";
        if self.state.output.is_last_chance() {
            let message = format!("{wrong} after {MAX_CORRECTIONS} corrections: {why}");
            return self.fail(FailureKind::InvalidOutput, message);
        }
        if self.limit_reached(Main).is_some() {
            let message = format!("{wrong}, and no step is left to correct it: {why}");
            return self.fail(FailureKind::InvalidOutput, message);
        }
        self.state.output.corrections += 1;
        let note = format!(
            "Your answer cannot be used: {why}\n\
             Answer again, with only one JSON value that satisfies the schema."
        );
        self.transcript(Main).add([Entry::note(note, Vec::new())]);
        self.state.main.phase = Phase::BeforeStep;
        let text =
            format!("The answer does not satisfy the schema, so it is asked for again: {why}");
        self.emit(Main, Event::Notice { text });
    }

    /// A refusal gets no correction. The thread records it as it does in any turn, so that the
    /// refused text does not stop later turns too.
    fn fail_as_refused(&mut self, stop_reason: String) {
        let refused = Outcome::Completed { stop_reason, usage: None, output: None };
        let end = refused.end(&self.model_of(Main));
        self.fail(FailureKind::ContentRefused, end.error.clone().unwrap_or_default());
        if let Some(last) = self.transcript(Main).history.entries.last_mut() {
            last.end = Some(end);
        }
    }

    fn fail(&mut self, kind: FailureKind, message: impl ToString) {
        self.end_with(Failure::new(kind, message.to_string()));
    }
}

/// The JSON that is the whole answer, or that stands in its one code fence.
fn value_in(answer: &str) -> serde_json::Result<Unparsed> {
    let parse = |text: &str| Unparsed::compact(&json::repaired(text.into()));
    let answer = without_reasoning(answer);
    parse(answer).or_else(|error| parse(fenced(answer).ok_or(error)?))
}

/// From the first fence to the last, since a string in the JSON may hold fences too.
fn fenced(text: &str) -> Option<&str> {
    let (inside, _) = text.split_once("```")?.1.rsplit_once("```")?;
    Some(["json", "JSON"].iter().find_map(|tag| inside.strip_prefix(tag)).unwrap_or(inside))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_found_alone_or_in_one_fence() {
        for (answer, value) in [
            (" null\n", json!(null)),
            ("\"```1```\"", json!("```1```")),
            ("```json\n[1]\n```", json!([1])),
            ("```true```", json!(true)),
            ("Here:\n```JSON\n{\"code\": \"```sh\"}\n```\nEnjoy.", json!({"code": "```sh"})),
            ("<think>or ```2```?</think>\n1", json!(1)),
            (r#""\ud83d""#, json!("\u{fffd}")),
        ] {
            assert_eq!(value_in(answer).unwrap().get(), value.to_string(), "{answer}");
        }
        for answer in ["", "It is 1", "1 2", "```json\n1", "```1``` or ```2```", "<think>1"] {
            assert!(value_in(answer).is_err(), "{answer}");
        }
    }
}
