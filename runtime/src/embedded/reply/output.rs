//! Sends a turn's output schema in the API's own form, and does without that where it is refused.
//!
//! The prompt has the schema either way, and the turn checks the answer either way.

use super::Asker;
use super::request::{Destination, Question};
use crate::provider::{ErrorKind, OutputFormat, ProviderError, Reply, ToolUse};

impl Asker<'_> {
    /// A refusal may quote any word of the schema, so its kind says nothing. Only a request without
    /// the format shows whether that was the cause.
    pub(super) async fn ask_for_answer(&self, question: Question) -> Result<Reply, ProviderError> {
        let Some(format) = self.output_format(!question.tools.is_empty()) else {
            return self.ask(question, Destination::Client).await;
        };
        let may_retry = question.may_retry;
        match self.ask(Question { output: Some(format), ..question }, Destination::Client).await {
            Err(error) if may_be_about_request(error.kind) && !self.has_streamed() => {}
            outcome => return outcome,
        }
        let reply = self.ask(self.question(may_retry), Destination::Client).await?;
        self.worker.turn.with(|turn| turn.state.output.is_format_refused = true);
        Ok(reply)
    }

    fn output_format(&self, has_tools: bool) -> Option<OutputFormat> {
        let (schema, is_last_chance) = self.worker.turn.with(|turn| {
            if turn.state.output.is_format_refused {
                return None;
            }
            let schema = serde_json::from_str(turn.output_schema(self.agent)?).ok()?;
            Some((schema, turn.state.output.is_last_chance()))
        })?;
        let tools = match (has_tools, is_last_chance) {
            (false, _) => ToolUse::NoTools,
            (true, false) => ToolUse::Needed,
            (true, true) => ToolUse::Dispensable,
        };
        self.model.output_format(&schema, tools)
    }
}

fn may_be_about_request(kind: ErrorKind) -> bool {
    !kind.is_transient() && kind != ErrorKind::TimedOut
}
