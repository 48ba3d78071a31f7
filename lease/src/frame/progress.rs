//! The events that usage, traces and metrics are derived from. None of their content is read.

use jangate_protocol::event::Usage;
use serde::Deserialize;

use super::{Name, mended_object, object, or_empty};

#[derive(Debug, Clone, PartialEq)]
pub struct Progress {
    /// The subagent's run, or empty for the turn's own.
    pub run: String,
    pub milestone: Milestone,
    /// The event says that the provider refused the run's last request, or never got it.
    pub was_refused: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Milestone {
    /// The model is about to be asked. `index` is the step's number in its turn, or 0 if none is given.
    Step {
        index: u32,
    },
    Request {
        provider: Option<String>,
        model: String,
        /// Without its images and PDFs.
        text_bytes: u64,
        images: u64,
        /// The runtime's estimate for its PDFs.
        pdf_tokens: u64,
    },
    /// A piece of a subagent's output, with the size of its event.
    Output(usize),
    /// The last request is to be sent again, as it was or shorter.
    Retry,
    Usage(Usage),
    ToolCall {
        id: String,
        name: String,
    },
    ToolResult {
        id: String,
        is_error: bool,
    },
    /// The turn has failed. The provider's status is all that is taken from its message.
    Failed {
        http_status: Option<u16>,
    },
    /// A subagent has ended.
    RunEnded,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Fields {
    run_id: Option<Name>,
    provider: Option<Name>,
    model: Name,
    usage: Usage,
    id: Name,
    name: Name,
    is_error: bool,
    message: Name,
    phase: Name,
    reason: Name,
    error: Option<Name>,
    unreachable: bool,
    body_bytes: u64,
    images: Option<Vec<Attachment>>,
    files: Option<Vec<Attachment>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Attachment {
    bytes: u64,
    estimated_tokens: u64,
}

#[derive(Deserialize)]
struct Step {
    index: u32,
}

/// Jan's events have no field for a provider's status, and give it as `HTTP 429` in their text.
fn status(message: &str) -> Option<u16> {
    message.split_once("HTTP ")?.1.get(..3)?.parse().ok()
}

impl Progress {
    pub(super) fn of_tool_result(Fields { id: Name(id), is_error, .. }: Fields) -> Self {
        let milestone = Milestone::ToolResult { id, is_error };
        Self { run: String::new(), milestone, was_refused: false }
    }

    pub(super) fn read(tag: &str, run: String, event: &str) -> Option<Self> {
        let fields = || mended_object::<Fields>(event);
        let was_refused = matches!(tag, "retry" | "error" | "subagent_end" | "compaction")
            && fields().is_some_and(|Fields { reason, message, error, unreachable, .. }| {
                let words = reason.0 + &message.0 + &or_empty(error);
                unreachable || words == "context_overflow" || status(&words) >= Some(400)
            });
        let milestone = match tag {
            "step" | "step_restarted" => {
                Milestone::Step { index: object(event).map_or(0, |Step { index }| index) }
            }
            "request_provenance" => {
                let Fields { provider, model: Name(model), body_bytes, images, files, .. } =
                    fields()?;
                let provider = provider.map(|Name(provider)| provider);
                let (images, files) = (images.unwrap_or_default(), files.unwrap_or_default());
                let text_bytes = images.iter().chain(&files).fold(body_bytes, |rest, it| {
                    rest.saturating_sub((it.bytes / 3).saturating_mul(4))
                });
                let pdf_tokens =
                    files.iter().map(|it| it.estimated_tokens).fold(0, u64::saturating_add);
                Milestone::Request {
                    provider,
                    model,
                    text_bytes,
                    images: images.len() as u64,
                    pdf_tokens,
                }
            }
            "token" | "reasoning" | "tool_call_args_delta" => Milestone::Output(event.len()),
            "retry" => Milestone::Retry,
            "compaction" if fields()?.phase.0 == "started" => Milestone::Retry,
            "turn_usage" => Milestone::Usage(fields()?.usage),
            "tool_call" => fields()
                .map(|Fields { id, name, .. }| Milestone::ToolCall { id: id.0, name: name.0 })?,
            "tool_result" => Self::of_tool_result(fields()?).milestone,
            "error" => Milestone::Failed { http_status: status(&fields()?.message.0) },
            "subagent_end" => {
                return Some(Self {
                    run: fields()?.run_id?.0,
                    milestone: Milestone::RunEnded,
                    was_refused,
                });
            }
            _ => return None,
        };
        Some(Self { run, milestone, was_refused })
    }
}
