//! `/v1/ai-sdk/chat` and `/v1/ag-ui`.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use dashmap::{DashMap, Entry};
use jangate_adapters::chat::{self, Chat, Post};
use jangate_adapters::{ag_ui, ai_sdk};
use jangate_auth::{Identity, Owner};

use super::{InProfile, bad_request, carrier, read_body, stream_to};
use crate::admit::profile_for;
use crate::app::{App, require_scope};
use crate::lease::LeaseHandle;
use crate::observe::TraceParent;
use crate::policy::frontend_tools;
use crate::transport::problem::{PROBLEM_JSON, Problem};
use crate::transport::tokens::SignedIn;

const EVENT_STREAM: (&str, &str) = ("text/event-stream", ": ping\n\n");

struct Live {
    chat: Chat,
    lease: LeaseHandle,
    scope: Option<String>,
}

/// The chats that have a turn, by owner and id. An idle chat is only its saved thread.
#[derive(Default)]
pub(crate) struct Chats(DashMap<(Owner, String), Arc<Live>>);

impl Chats {
    fn find(&self, caller: &Identity, id: &str) -> Result<Option<Arc<Live>>, Problem> {
        let live = self.0.get(&(caller.owner.clone(), id.to_owned())).map(|live| live.clone());
        let live = live.filter(|live| !live.chat.has_ended());
        require_scope(caller, live.as_ref().and_then(|live| live.scope.as_deref()))?;
        Ok(live)
    }
}

pub(super) async fn stop_turn(app: &App, caller: &Identity, id: &str) -> Result<(), Problem> {
    if let Some(live) = app.chats.find(caller, id)? {
        live.chat.stop().await;
    }
    Ok(())
}

/// Answers go to the turn that waits for them. A new message takes that turn's place.
async fn deliver(
    app: &Arc<App>,
    caller: &Identity,
    mut post: Post,
    profile: Option<String>,
    headers: &HeaderMap,
) -> Result<chat::Response, Problem> {
    app.check_again(caller)?;
    if let Some(live) = app.chats.find(caller, &post.chat_id)?.filter(|_| !post.is_new_message()) {
        live.lease.refresh_holder(caller.clone());
        if let Some(response) = live.chat.answer(&post).await {
            return Ok(response);
        }
    }
    let profile = profile_for(app, caller, profile.or(post.profile.take()).as_deref())?;
    post.system_prompt.take_if(|_| !profile.posted_system_messages);
    post.tools.retain(|posted| profile.frontend_tools.iter().all(|own| own.name != posted.name));
    post.tools.extend(frontend_tools(&profile));

    stop_turn(app, caller, &post.chat_id).await?;
    let (link, lease) = carrier::lease(
        app,
        caller.clone(),
        Some(&profile.name),
        TraceParent::from_headers(headers),
    )
    .await?;
    let key = (caller.owner.clone(), post.chat_id.clone());
    let live = match app.chats.0.entry(key.clone()) {
        Entry::Occupied(other) if !other.get().chat.has_ended() => {
            return Err(Problem::new(
                StatusCode::CONFLICT,
                "another message to this chat came first",
            )
            .retryable());
        }
        place => {
            let chat = Chat::start(link, post, app.config.limits.answer_timeout);
            place.insert(Arc::new(Live { chat, lease, scope: profile.scope.clone() })).clone()
        }
    };
    let (response, app) = (live.chat.response(), app.clone());
    tokio::spawn(async move {
        live.chat.ended().await;
        app.chats.0.remove_if(&key, |_, listed| Arc::ptr_eq(listed, &live));
    });
    Ok(response)
}

fn ui_message_stream(app: Arc<App>, caller: Identity, response: chat::Response) -> Response {
    let mut response =
        stream_to(app, caller, EVENT_STREAM, response.encode(ai_sdk::Chunks::default()));
    response.headers_mut().insert("x-vercel-ai-ui-message-stream", HeaderValue::from_static("v1"));
    response
}

/// A message or answers from the AI SDK's `useChat`.
#[utoipa::path(post, path = "/v1/ai-sdk/chat", tag = "frontends", security(("token" = [])), params(InProfile),
    request_body(content = Object, description = "`id` and `messages`, and perhaps `tools` and session options"),
    responses(
        (status = 200, description = "A UI message stream", body = str, content_type = "text/event-stream"),
        (status = "default", description = "400, 401, 403, 409, 413, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::transport) async fn ai_sdk_chat(
    State(app): State<Arc<App>>,
    SignedIn(caller): SignedIn,
    query: Result<Query<InProfile>, QueryRejection>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let post = ai_sdk::read(&read_body(&app, body).await?).map_err(bad_request)?;
    let response = deliver(&app, &caller, post, query?.0.profile, &headers).await?;
    Ok(ui_message_stream(app, caller, response))
}

/// A chat's running turn, from the start of its message.
#[utoipa::path(get, path = "/v1/ai-sdk/chat/{id}/stream", tag = "frontends", security(("token" = [])),
    params(("id" = String, Path, description = "The chat's id")),
    responses(
        (status = 200, description = "A UI message stream", body = str, content_type = "text/event-stream"),
        (status = 204, description = "The chat is idle"),
        (status = "default", description = "401, 403 or 429", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::transport) async fn ai_sdk_stream(
    State(app): State<Arc<App>>,
    SignedIn(caller): SignedIn,
    Path(id): Path<String>,
) -> Result<Response, Problem> {
    let Some(live) = app.chats.find(&caller, &id)? else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    live.lease.refresh_holder(caller.clone());
    Ok(ui_message_stream(app, caller, live.chat.response().replayed()))
}

/// Stop a chat's turn, if it has one.
#[utoipa::path(post, path = "/v1/ai-sdk/chat/{id}/stop", tag = "frontends", security(("token" = [])),
    params(("id" = String, Path, description = "The chat's id")),
    responses(
        (status = 204, description = "The chat is idle, and its turn is saved"),
        (status = "default", description = "401, 403 or 429", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::transport) async fn ai_sdk_stop(
    State(app): State<Arc<App>>,
    SignedIn(caller): SignedIn,
    Path(id): Path<String>,
) -> Result<StatusCode, Problem> {
    stop_turn(&app, &caller, &id).await.map(|()| StatusCode::NO_CONTENT)
}

/// An AG-UI run.
#[utoipa::path(post, path = "/v1/ag-ui", tag = "frontends", security(("token" = [])), params(InProfile),
    request_body(content = Object, description = "A `RunAgentInput`"),
    responses(
        (status = 200, description = "AG-UI events", body = str, content_type = "text/event-stream"),
        (status = "default", description = "400, 401, 403, 409, 413, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::transport) async fn ag_ui_run(
    State(app): State<Arc<App>>,
    SignedIn(caller): SignedIn,
    query: Result<Query<InProfile>, QueryRejection>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let (post, events) = ag_ui::read(&read_body(&app, body).await?).map_err(bad_request)?;
    let response = deliver(&app, &caller, post, query?.0.profile, &headers).await?;
    Ok(stream_to(app, caller, EVENT_STREAM, response.encode(events)))
}
