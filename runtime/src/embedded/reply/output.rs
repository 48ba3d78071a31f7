//! Sends a turn's output schema in the API's own form, and does without that where it is refused.
//!
//! The prompt has the schema either way, and the turn checks the answer either way.

use super::Asker;
use super::request::{Destination, Question};
use crate::provider::{OutputFormat, ProviderError, Reply, ToolNeed};

impl Asker<'_> {
    /// Only a request without the format shows whether that was the cause of a refusal.
    pub(super) async fn ask_for_answer(&self, question: Question) -> Result<Reply, ProviderError> {
        let Some(format) = self.output_format(!question.tools.is_empty()) else {
            return self.ask(question, Destination::Client).await;
        };
        let may_retry = question.may_retry;
        let with_format = Question { output: Some(format), ..question };
        let reason = match self.ask(with_format, Destination::Client).await {
            Err(error) if error.may_be_about_format() && !self.has_streamed() => error.message,
            outcome => return outcome,
        };
        self.tell_of_changed_request(2, 2, reason).await;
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
            (false, _) => ToolNeed::NoTools,
            (true, false) => ToolNeed::Needed,
            (true, true) => ToolNeed::Dispensable,
        };
        self.model.output_format(&schema, tools)
    }
}
