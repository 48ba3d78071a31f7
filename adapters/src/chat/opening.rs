//! Bringing a chat's saved thread into line with what its frontend has posted.

use jangate_client::{Client, Error, Session};
use jangate_protocol::event::Message;
use jangate_protocol::rpc::method;
use jangate_protocol::threads::{HistorySetParams, HistorySetResult};
use jangate_protocol::tools::advertised_name;
use serde_json::json;

use super::Post;
use crate::history::{note, reconcile};
use crate::threads::{needs_threads, read_whole};

const CONTEXT_START: &str = "What the app shows the user now:\n";

pub(super) async fn open(client: &mut Client, post: &mut Post) -> Result<Session, Error> {
    let mut params = json!(post.options);
    params["tools"] = json!(post.tools);
    if let Some(prompt) = &post.system_prompt {
        params["systemPrompt"] = json!(prompt);
    }
    if !client.has_threads {
        if post.history.as_ref().is_none_or(|history| !history.is_empty()) {
            return Err(needs_threads("a chat of more than one message"));
        }
        return client.start_session(params).await;
    }
    params["threadId"] = json!(post.chat_id);
    let session = client.start_session(params).await?;
    if post.history.is_none() && post.context.is_empty() {
        return Ok(session);
    }

    let saved = match read_whole(client, &session.id).await {
        Err(Error::Rpc(error)) if error.kind() == Some("unknown_thread") => Vec::new(),
        thread => thread?.messages,
    };
    let (keep, mut messages) =
        post.history.take().map_or((saved.len(), Vec::new()), |mut posted| {
            let (keep, from) = reconcile(&saved, &posted);
            (keep, posted.split_off(from))
        });
    for message in &mut messages {
        if let Message::Assistant { tool_calls, .. } = message {
            for call in tool_calls
                .iter_mut()
                .filter(|call| !session.view.tools.contains(&call.function.name))
            {
                call.function.name = advertised_name(&call.function.name);
            }
        }
    }
    let context = Message::User { content: note(&format!("{CONTEXT_START}{}", post.context)) };
    let is_context = |it: &&Message| matches!(it, Message::User { content } if content.text().contains(CONTEXT_START));
    if !post.context.is_empty() && saved[..keep].iter().rfind(is_context) != Some(&context) {
        messages.push(context);
    }
    if keep < saved.len() || !messages.is_empty() {
        let params = HistorySetParams { session_id: session.id.clone(), keep, messages };
        client.request::<HistorySetResult>(method::SESSION_HISTORY_SET, params).await?;
    }
    Ok(session)
}
