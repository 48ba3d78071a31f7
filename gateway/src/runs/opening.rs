//! What comes before a run's turn: starting its session, and changing its thread as a post asks.

use jangate_adapters::chat::{
    ChatStart, Outline, PendingHistory, Plan, Post, PostLimits, Rewriter, plan,
};
use jangate_adapters::params::TurnStart;
use jangate_adapters::run::Opened;
use jangate_adapters::stream_json::Prompt;
use jangate_client::{Client, Error};
use jangate_protocol::rpc::{SessionStartResult, ToolView, method};
use serde::Deserialize;

use super::Input;
use super::error::{has_kind, needs_threads};
use super::pages::Pages;
use crate::offload::WorkQueue;

pub(super) struct Opening {
    pub(super) opened: Opened,
    pub(super) turn: TurnStart,
    pub(super) pending: PendingHistory,
}

pub(super) async fn open(
    client: &mut Client,
    queue: &WorkQueue,
    input: Input,
    limits: PostLimits,
) -> Result<Opening, Error> {
    match input {
        Input::Prompt(prompt) => open_prompt(client, *prompt).await,
        Input::Chat(post) => open_chat(client, queue, *post, limits).await,
    }
}

async fn open_prompt(client: &mut Client, prompt: Prompt) -> Result<Opening, Error> {
    let Prompt { session, mut turn, bytes, .. } = prompt;
    if session.thread_id.is_some() && !client.has_threads {
        return Err(needs_threads("threadId"));
    }
    let is_saved = client.has_threads && !session.ephemeral;
    let SessionStartResult { session_id, model, view } =
        client.request_large(method::SESSION_START, bytes, session).await?;
    turn.session_id.clone_from(&session_id);
    let opened = Opened { session_id, model, tools: view, is_saved, ..Opened::default() };
    Ok(Opening { opened, turn, pending: PendingHistory::default() })
}

/// The result of `session/start` without its tools' schemas, which are large and which no chat shows.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ChatSession {
    session_id: String,
    #[serde(default)]
    model: String,
    #[serde(default)]
    tools: Vec<String>,
}

async fn open_chat(
    client: &mut Client,
    queue: &WorkQueue,
    mut post: Post,
    limits: PostLimits,
) -> Result<Opening, Error> {
    let is_saved = client.has_threads;
    if !is_saved && !post.is_first_message() {
        return Err(needs_threads("a chat of more than one message"));
    }
    let (frontend_tools, question, bytes) =
        (post.tool_names(), post.question.clone(), post.bytes());
    let params = post.take_session_start(is_saved);
    let ChatSession { session_id, model, tools } =
        client.request_large(method::SESSION_START, bytes, params).await?;

    let mut changes = Plan::default();
    if is_saved {
        let (saved, tools) = (read_outline(client, queue, &session_id).await?, tools.clone());
        let compare = move || plan(&saved, &post, &limits, &tools, &frontend_tools);
        changes = queue.run(bytes, compare).await?;
    }
    if let Some((positions, rewriter)) = changes.take_edits() {
        let pages = Pages::new(queue, &session_id, positions);
        changes.add_rewritten(pages.fold_all(client, rewriter, Rewriter::push).await?)?;
    }
    let id = session_id.clone();
    let mut start = queue.run(changes.bytes(), || ChatStart::new(id, question, changes)).await;
    while let Some((params, bytes)) = start.next_change() {
        start.changed(client.request_large(method::SESSION_HISTORY_SET, bytes, params).await?);
    }

    let (replaces, backup_thread_id) = (start.replaces.take(), start.backup_thread_id.take());
    let (turn, pending) = start.finish();
    let tools = ToolView { tools, tool_specs: Vec::new() };
    let opened = Opened { session_id, model, tools, is_saved, replaces, backup_thread_id };
    Ok(Opening { opened, turn, pending })
}

async fn read_outline(
    client: &mut Client,
    queue: &WorkQueue,
    thread_id: &str,
) -> Result<Outline, Error> {
    let pages = Pages::new(queue, thread_id, 0..usize::MAX).without_image_data();
    match pages.fold_all(client, Outline::default(), Outline::push).await {
        Err(error) if has_kind(&error, "unknown_thread") => Ok(Outline::default()),
        outline => outline,
    }
}
