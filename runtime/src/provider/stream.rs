//! A reply while it arrives.

use jangate_protocol::event::{Event, ToolCall, Usage};
use jangate_protocol::json;
use serde_json::{Map, Value};

use super::ProviderError;
use super::api::Assemble;
use super::demo::Echo;
use super::error::StreamError;
use super::http::EventSource;
use crate::history::PromptSize;

/// What is known of a reply only at its end. Its text has already been streamed as `token` events.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Reply {
    pub(crate) tool_calls: Vec<ToolCall>,
    pub(crate) stop_reason: String,
    pub(crate) usage: Option<Usage>,
    /// Fields, such as signed reasoning, that the provider wants back with this message.
    pub(crate) extra: Map<String, Value>,
    /// The reported size of the prompt in tokens, if that shows that the server cut it short.
    pub(crate) prompt_cut_to: Option<usize>,
    /// Filled in by compaction, which reads it back before the next request.
    pub(crate) prompt_size: Option<PromptSize>,
}

/// Dropping it abandons the request.
pub(crate) struct Stream(Source);

enum Source {
    Demo(Box<Echo>),
    Remote(Box<EventSource>, Box<dyn Assemble>),
}

impl Stream {
    pub(super) fn demo(echo: Echo) -> Self {
        Self(Source::Demo(Box::new(echo)))
    }

    pub(super) fn remote(events: EventSource, assembler: Box<dyn Assemble>) -> Self {
        Self(Source::Remote(Box::new(events), assembler))
    }

    /// The next delta, or `None` when it is time for [`Self::finish`].
    pub(crate) async fn next(&mut self) -> Result<Option<Event>, ProviderError> {
        match &mut self.0 {
            Source::Demo(echo) => Ok(echo.next()),
            Source::Remote(events, assembler) => loop {
                if let Some(delta) = assembler.next_delta() {
                    return Ok(Some(delta));
                }
                if assembler.is_done() {
                    return Ok(None);
                }
                let Some(data) = events.next().await? else { return Ok(None) };
                accept(&mut **assembler, data).map_err(|error| events.stream_error(error))?;
            },
        }
    }

    pub(crate) fn finish(self) -> Result<Reply, ProviderError> {
        match self.0 {
            Source::Demo(echo) => Ok(echo.finish()),
            Source::Remote(events, assembler) => {
                let reply = assembler.finish().map_err(|error| events.stream_error(error))?;
                events.release();
                Ok(reply)
            }
        }
    }
}

fn accept(assembler: &mut dyn Assemble, mut data: Vec<u8>) -> Result<(), StreamError> {
    json::repair(&mut data);
    // A value takes at least a byte, so a token's event need not be counted.
    if data.len() > json::MAX_VALUES {
        json::check_values(&String::from_utf8_lossy(&data))?;
    }
    assembler.accept(&data)
}
