//! The chat-completions API, as OpenAI and its many imitators serve it.

mod assembler;

use jangate_config::Provider;
use jangate_protocol::content::{Content, Part};
use jangate_protocol::event::Message;
use serde_json::json;

pub(super) use self::assembler::Assembler;
use super::http::EventSource;
use super::{ProviderError, Request};

pub(super) async fn send(
    name: &str,
    provider: &Provider,
    mut request: Request,
) -> Result<EventSource, ProviderError> {
    for message in &mut request.messages {
        if let Message::Assistant { extra, .. } = message {
            extra.remove(super::anthropic::THINKING);
        }
    }
    let mut body = Request { messages: move_tool_images(request.messages), ..request }.body();
    body["stream"] = json!(true);
    body["stream_options"] = json!({"include_usage": true});
    let key = provider.api_key.as_ref().filter(|key| !key.expose().is_empty());
    let authorization = key.map(|key| ("authorization", format!("Bearer {}", key.expose())));
    EventSource::post(name, provider, "chat/completions", authorization.as_slice(), body).await
}

/// A tool message cannot hold an image, so images follow in a user message. It comes after the
/// last of a step's tool messages, because nothing may stand between those.
fn move_tool_images(messages: Vec<Message>) -> Vec<Message> {
    let mut adapted = Vec::with_capacity(messages.len());
    let mut moved = Vec::new();
    let mut messages = messages.into_iter().peekable();
    while let Some(mut message) = messages.next() {
        if let Message::Tool { tool_call_id, content } = &mut message
            && content.images().next().is_some()
        {
            moved.push(Part::Text { text: format!("Image from tool call {tool_call_id}:") });
            moved.extend(content.images().map(|image| Part::ImageUrl { image_url: image.clone() }));
            *content = Content::Text(content.plain());
        }
        adapted.push(message);
        if !moved.is_empty() && !matches!(messages.peek(), Some(Message::Tool { .. })) {
            adapted.push(Message::User { content: Content::Parts(std::mem::take(&mut moved)) });
        }
    }
    adapted
}
