//! Builds a reply from Gemini's chunks. No I/O.

use std::collections::VecDeque;

use jangate_protocol::event::{Event, FunctionCall, ToolCall, Usage};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::{CALL_ID, PARTS, SIGNATURE};
use crate::provider::api::{Assemble, MAX_TOOL_CALLS, new_call_id};
use crate::provider::error::StreamError;
use crate::provider::{ErrorKind, Reply};

/// A reply has one or two. Any past this many are kept as if they had no signature.
const MAX_SIGNED_TEXTS: usize = 256;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Chunk {
    candidates: Option<Vec<Candidate>>,
    prompt_feedback: Option<PromptFeedback>,
    usage_metadata: Option<Counts>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PromptFeedback {
    block_reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate {
    content: Option<Content>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Content {
    parts: Option<Vec<Part>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Part {
    text: Option<String>,
    thought: Option<bool>,
    thought_signature: Option<String>,
    function_call: Option<Call>,
}

#[derive(Deserialize)]
struct Call {
    id: Option<String>,
    name: Option<String>,
    args: Option<Value>,
}

/// Each chunk has the counts so far. One that is zero is left out.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Counts {
    prompt_token_count: Option<u64>,
    tool_use_prompt_token_count: Option<u64>,
    cached_content_token_count: Option<u64>,
    candidates_token_count: Option<u64>,
    thoughts_token_count: Option<u64>,
}

impl Counts {
    /// This API leaves thoughts out of the candidates' count, but `completion_tokens` includes them.
    fn usage(self) -> Option<Usage> {
        let sum = |a: Option<u64>, b: Option<u64>| a.unwrap_or(0).saturating_add(b.unwrap_or(0));
        let prompt = sum(Some(self.prompt_token_count?), self.tool_use_prompt_token_count);
        let completion = sum(self.candidates_token_count, self.thoughts_token_count);
        Some(Usage {
            prompt_tokens: Some(prompt),
            completion_tokens: Some(completion),
            total_tokens: Some(prompt.saturating_add(completion)),
            cached_tokens: self.cached_content_token_count,
            reasoning_tokens: self.thoughts_token_count,
            ..Usage::default()
        })
    }
}

#[derive(Default)]
pub(super) struct Assembler {
    deltas: VecDeque<Event>,
    calls: Vec<ToolCall>,
    /// As [`PARTS`] describes.
    order: Vec<Value>,
    signed_texts: usize,
    usage: Option<Usage>,
    finish_reason: Option<String>,
}

impl Assembler {
    fn accept_call(&mut self, call: Call, signature: Option<String>) -> Result<(), StreamError> {
        if self.calls.len() == MAX_TOOL_CALLS {
            return Err(StreamError::TooManyCalls);
        }
        let given = call.id.filter(|id| !id.is_empty());
        let unused = given.clone().filter(|id| self.calls.iter().all(|it| it.id != *id));
        let (id, name) = (unused.unwrap_or_else(new_call_id), call.name.unwrap_or_default());
        let arguments = call.args.map_or_else(|| "{}".into(), |args| args.to_string());
        self.deltas.extend([
            Event::ToolCallStarted { id: id.clone(), name: name.clone() },
            Event::ToolCallArgsDelta { id: id.clone(), delta: arguments.clone() },
        ]);
        let kept = [(CALL_ID, given), (SIGNATURE, signature)].into_iter();
        let extra = kept.filter_map(|(key, value)| Some((key.into(), value?.into()))).collect();
        let function = FunctionCall { name, arguments };
        self.calls.push(ToolCall { id, function, extra, ..ToolCall::default() });
        self.order.push(Value::Null);
        Ok(())
    }

    /// A signed part goes back as it came, never joined to another. An unsigned thought is only a
    /// summary for the user, and does not go back.
    fn accept_text(&mut self, text: String, is_thought: bool, signature: Option<String>) {
        if let Some(signature) = signature.filter(|_| self.signed_texts < MAX_SIGNED_TEXTS) {
            let mut part = json!({"text": text, SIGNATURE: signature});
            if is_thought {
                part["thought"] = true.into();
            }
            self.order.push(part);
            self.signed_texts += 1;
        } else if !is_thought && !text.is_empty() {
            let so_far = self.order.pop_if(|last| last.is_u64()).and_then(|it| it.as_u64());
            self.order.push((so_far.unwrap_or(0) + text.len() as u64).into());
        }
        if !text.is_empty() {
            let delta = if is_thought { Event::Reasoning { text } } else { Event::Token { text } };
            self.deltas.push_back(delta);
        }
    }

    fn stop_reason(&self) -> Result<&'static str, StreamError> {
        let reason = self.finish_reason.as_deref().ok_or(StreamError::CutShort)?;
        let failed = |kind, why: &str| Err(StreamError::Stopped(kind, format!("{why} ({reason})")));
        match reason {
            "STOP" if self.calls.is_empty() => Ok("stop"),
            "STOP" => Ok("tool_calls"),
            "MAX_TOKENS" | "CONTINUATION" => Ok("length"),
            "SAFETY"
            | "RECITATION"
            | "LANGUAGE"
            | "BLOCKLIST"
            | "PROHIBITED_CONTENT"
            | "SPII"
            | "ESCALATION"
            | "MODEL_ARMOR"
            | "IMAGE_SAFETY"
            | "IMAGE_PROHIBITED_CONTENT"
            | "IMAGE_RECITATION" => Ok("content_filter"),
            // These come by chance, so another try may work.
            "MALFORMED_FUNCTION_CALL" | "UNEXPECTED_TOOL_CALL" | "MALFORMED_RESPONSE" => failed(
                ErrorKind::ServerError,
                "the model wrote a reply that the API cannot pass on",
            ),
            "MISSING_THOUGHT_SIGNATURE" => {
                failed(ErrorKind::ContentRefused, "it refused the model's earlier reasoning")
            }
            "PUP_LIMITED_DISABLED" => {
                failed(ErrorKind::Account, "it has limited the account under its use policy")
            }
            _ => Ok("incomplete"),
        }
    }
}

impl Assemble for Assembler {
    fn accept(&mut self, data: &[u8]) -> Result<(), StreamError> {
        // Some proxies end every API's stream so.
        if data.trim_ascii() == b"[DONE]" {
            return Ok(());
        }
        let chunk: Chunk = serde_json::from_slice(data)?;
        if chunk.error.is_some() {
            return Err(StreamError::reported(data));
        }
        if let Some(reason) = chunk.prompt_feedback.and_then(|it| it.block_reason) {
            let why = format!("its content filter blocked the prompt ({reason})");
            return Err(StreamError::Stopped(ErrorKind::ContentRefused, why));
        }
        self.usage = chunk.usage_metadata.and_then(Counts::usage).or(self.usage);
        let Some(candidate) = chunk.candidates.into_iter().flatten().next() else { return Ok(()) };
        let reason = candidate.finish_reason;
        if reason.as_deref().is_some_and(|it| !matches!(it, "" | "FINISH_REASON_UNSPECIFIED")) {
            self.finish_reason = reason;
        }
        for part in candidate.content.and_then(|it| it.parts).into_iter().flatten() {
            let signature = part.thought_signature.filter(|it| !it.is_empty());
            let is_thought = part.thought == Some(true);
            match part.function_call {
                Some(call) => self.accept_call(call, signature)?,
                None => self.accept_text(part.text.unwrap_or_default(), is_thought, signature),
            }
        }
        Ok(())
    }

    fn next_delta(&mut self) -> Option<Event> {
        self.deltas.pop_front()
    }

    /// No event marks the end, and the last counts may follow the finish reason.
    fn is_done(&self) -> bool {
        false
    }

    fn finish(self: Box<Self>) -> Result<Reply, StreamError> {
        let stop_reason = self.stop_reason()?.to_owned();
        let mut extra = Map::new();
        // Unsigned text and then calls is how any answer is sent, so that order is not saved.
        let has_usual_order = self.order.iter().skip(1).all(Value::is_null);
        if self.signed_texts > 0 || !has_usual_order {
            extra.insert(PARTS.into(), self.order.into());
        }
        Ok(Reply {
            tool_calls: self.calls,
            stop_reason,
            usage: self.usage,
            extra,
            ..Reply::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assemble(chunks: &[Value]) -> Result<Reply, StreamError> {
        let mut assembler = Box::new(Assembler::default());
        chunks.iter().try_for_each(|chunk| assembler.accept(chunk.to_string().as_bytes()))?;
        assembler.finish()
    }

    fn chunk(parts: Value, reason: &str) -> Value {
        json!({"candidates": [{"content": {"parts": parts}, "finishReason": reason}]})
    }

    #[test]
    fn each_finish_reason_is_a_stop_reason_or_a_failure_of_its_own_kind() {
        for (reason, expected) in [
            ("STOP", Ok("tool_calls")),
            ("MAX_TOKENS", Ok("length")),
            ("SAFETY", Ok("content_filter")),
            ("RECITATION", Ok("content_filter")),
            ("OTHER", Ok("incomplete")),
            ("MALFORMED_FUNCTION_CALL", Err(ErrorKind::ServerError)),
            ("MISSING_THOUGHT_SIGNATURE", Err(ErrorKind::ContentRefused)),
            ("PUP_LIMITED_DISABLED", Err(ErrorKind::Account)),
            ("FINISH_REASON_UNSPECIFIED", Err(ErrorKind::BrokenStream)),
        ] {
            let reply = assemble(&[chunk(json!([{"functionCall": {"name": "f"}}]), reason)]);
            let outcome = reply.as_ref().map(|it| &*it.stop_reason).map_err(StreamError::kind);
            assert_eq!(outcome, expected, "{reason}");
        }
    }

    #[test]
    fn a_proxys_end_marker_neither_fails_a_reply_nor_completes_one() {
        for (reason, is_whole) in [("STOP", true), ("", false)] {
            let mut assembler = Box::new(Assembler::default());
            assembler.accept(chunk(json!([]), reason).to_string().as_bytes()).unwrap();
            assembler.accept(b"[DONE]").unwrap();
            assert_eq!(assembler.finish().is_ok(), is_whole);
        }
    }

    #[test]
    fn calls_that_share_an_id_stay_apart_and_their_number_is_bounded() {
        let call = json!({"functionCall": {"id": "a", "name": "f"}});
        let calls = assemble(&[chunk(json!([call, call]), "STOP")]).unwrap().tool_calls;
        assert_ne!(calls[0].id, calls[1].id);
        assert!(calls.iter().all(|it| it.extra[CALL_ID] == "a" && it.function.arguments == "{}"));
        let many = chunk(json!(vec![call; MAX_TOOL_CALLS + 1]), "STOP");
        assert!(matches!(assemble(&[many]), Err(StreamError::TooManyCalls)));
    }

    #[test]
    fn what_is_saved_of_a_reply_does_not_grow_with_its_chunks() {
        let many = |part: Value| assemble(&[chunk(json!(vec![part; 1000]), "STOP")]).unwrap().extra;
        assert_eq!(many(json!({"text": "a"})), Map::new());
        let signed = many(json!({"text": "a", SIGNATURE: "s"}));
        assert_eq!(signed[PARTS].as_array().unwrap().len(), MAX_SIGNED_TEXTS + 1);
    }
}
