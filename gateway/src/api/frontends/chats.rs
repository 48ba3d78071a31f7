//! `/v1/ai-sdk/chat` and `/v1/ag-ui`.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use jangate_adapters::chat::{self, Chat, Post, Terms};
use jangate_adapters::{ag_ui, ai_sdk};
use jangate_auth::Identity;
use jangate_client::aside::queue_if_large;
use jangate_config::Profile;
use jangate_protocol::gateway::Refusal;
use jangate_protocol::rpc::method;

use super::Frontends;
use super::live_chats::{Live, begin, digest, elsewhere, find, stop_turn};
use super::{A_TURN, InProfile, carrier, stream_to};
use crate::api::body::{Large, parse_large};
use crate::api::caller::SignedIn;
use crate::api::problem::{PROBLEM_JSON, Problem};
use crate::clock::today;
use crate::cluster::{Cluster, Node};
use crate::frame::Members;
use crate::leases::{Purpose, check_methods};
use crate::policy::{check_options, frontend_tools};
use crate::telemetry::TraceParent;
use crate::user;

const EVENT_STREAM: (&str, &str) = ("text/event-stream", ": ping\n\n");

fn profile_of(
    app: &Frontends,
    caller: &Identity,
    query: InProfile,
    post: &Post,
) -> Result<Arc<Profile>, Refusal> {
    app.access.profile_for(caller, query.profile.as_deref().or(post.profile.as_deref()))
}

impl InProfile {
    fn if_named(self, app: &Frontends, caller: &Identity) -> Result<Option<Arc<Profile>>, Refusal> {
        self.profile.map(|name| app.access.profile_for(caller, Some(&name))).transpose()
    }
}

/// If the chat has a turn, refuses what the post's lease would, so that the turn is not stopped in
/// vain. Otherwise the lease does, by the protocol's own error event.
async fn vet(
    app: &Frontends,
    caller: &Identity,
    profile: &Arc<Profile>,
    post: Post,
    head: &Parts,
) -> Result<Post, Problem> {
    let judge = profile.clone();
    let checked = queue_if_large(post.bytes(), move || {
        let options = Members::of(&post.session_options().into());
        (options.map_or(Ok(()), |options| check_options(&judge, &options)), post)
    });
    let (verdict, post) = checked.await;
    let verdict = match app.forwarder.shutdown.draining.is_cancelled() {
        true => Err(Refusal::draining()),
        false => verdict
            .and_then(|()| app.quota.account(&caller.owner).check_turn(Instant::now(), today())),
    };
    if let Err(refusal) = verdict
        && (find(app, caller, &post.chat_id, Some(profile))?.is_some()
            || elsewhere(app, caller, &post.chat_id, Some(profile), head).await.is_some())
    {
        return Err(refusal.of(user(&caller.owner)).into());
    }
    Ok(post)
}

/// Answers go to the turn that waits for them. A new message takes that turn's place.
async fn deliver(
    app: &Arc<Frontends>,
    caller: &Identity,
    mut post: Post,
    profile: Arc<Profile>,
    head: &Parts,
) -> Result<chat::Response, Problem> {
    let live = find(app, caller, &post.chat_id, Some(&profile))?;
    if let Some(live) = live.filter(|_| !post.is_new_message()) {
        live.lease.refresh_holder(caller.clone());
        post = match live.chat.answer(post).await {
            Ok(response) => return Ok(response),
            Err(post) => post,
        };
    }
    check_methods(&profile, caller, A_TURN)?;
    let rewriting = check_methods(&profile, caller, &[method::SESSION_HISTORY_SET]);
    let terms = Terms {
        max_question_bytes: app.config.get().limits.max_frame,
        rewriting_refusal: rewriting.err().map(Into::into),
    };
    post.system_prompt.take_if(|_| !profile.posted_system_messages);
    post.add_tools(frontend_tools(&profile));
    let post = vet(app, caller, &profile, post, head).await?;
    let id = post.chat_id.clone();

    stop_turn(app, caller, &id, Some(&profile), head).await?;
    let (trace, chat) =
        (TraceParent::from_headers(&head.headers), Purpose::Run { chat: Some(digest(&id)) });
    let (link, lease) =
        carrier::lease(app, caller.clone(), Some(&profile.name), trace, chat).await?;
    let start = || Live { chat: Chat::start(link, post, terms), lease, profile: profile.clone() };
    Ok(begin(app, caller, &id, &profile, start)?.chat.response())
}

/// The other node whose turn waits for this post's answers. A new message starts where it lands.
async fn awaiting_node<'a>(
    app: &'a Frontends,
    caller: &Identity,
    post: &Post,
    profile: &Profile,
    head: &Parts,
) -> Option<(&'a Cluster, Node)> {
    if post.is_new_message() {
        None
    } else {
        elsewhere(app, caller, &post.chat_id, Some(profile), head).await
    }
}

fn ui_message_stream(app: Arc<Frontends>, caller: Identity, response: chat::Response) -> Response {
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
pub(in crate::api) async fn ai_sdk_chat(
    State(app): State<Arc<Frontends>>,
    SignedIn(caller): SignedIn,
    query: Result<Query<InProfile>, QueryRejection>,
    head: Parts,
    body: Body,
) -> Result<Response, Problem> {
    let (post, body) = parse_large(&app.quota, &caller, body, Large::History, ai_sdk::read).await?;
    let profile = profile_of(&app, &caller, query?.0, &post)?;
    if let Some((cluster, node)) = awaiting_node(&app, &caller, &post, &profile, &head).await {
        drop(post);
        return app.forwarder.forward_read(cluster, &node, head, body).await;
    }
    drop(body);
    let lane = app.quota.lane(&caller.owner);
    let response = lane.carry(deliver(&app, &caller, post, profile, &head)).await?;
    Ok(ui_message_stream(app, caller, response))
}

/// A chat's running turn, from the start of its message.
#[utoipa::path(get, path = "/v1/ai-sdk/chat/{id}/stream", tag = "frontends", security(("token" = [])),
    params(("id" = String, Path, description = "The chat's id"), InProfile),
    responses(
        (status = 200, description = "A UI message stream", body = str, content_type = "text/event-stream"),
        (status = 204, description = "The chat is idle"),
        (status = "default", description = "401, 403 or 429", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn ai_sdk_stream(
    State(app): State<Arc<Frontends>>,
    SignedIn(caller): SignedIn,
    Path(id): Path<String>,
    query: Result<Query<InProfile>, QueryRejection>,
    head: Parts,
) -> Result<Response, Problem> {
    let profile = query?.0.if_named(&app, &caller)?;
    if let Some((cluster, node)) = elsewhere(&app, &caller, &id, profile.as_deref(), &head).await {
        return app.forwarder.forward_read(cluster, &node, head, Vec::new()).await;
    }
    let Some(live) = find(&app, &caller, &id, profile.as_deref())? else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    live.lease.refresh_holder(caller.clone());
    let errand = async {
        let lease = carrier::lease(
            &app,
            caller.clone(),
            Some(&live.profile.name),
            None,
            Purpose::Threads { methods: A_TURN.into() },
        );
        Ok::<_, Problem>(lease.await?.0)
    };
    let replay = app.quota.lane(&caller.owner).carry(live.chat.replay(&id, errand)).await?;
    Ok(ui_message_stream(app, caller, replay))
}

/// Stop a chat's turn, if it has one.
#[utoipa::path(post, path = "/v1/ai-sdk/chat/{id}/stop", tag = "frontends", security(("token" = [])),
    params(("id" = String, Path, description = "The chat's id"), InProfile),
    responses(
        (status = 204, description = "The chat is idle, and its turn is saved"),
        (status = "default", description = "401, 403 or 429", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn ai_sdk_stop(
    State(app): State<Arc<Frontends>>,
    SignedIn(caller): SignedIn,
    Path(id): Path<String>,
    query: Result<Query<InProfile>, QueryRejection>,
    head: Parts,
) -> Result<StatusCode, Problem> {
    let profile = query?.0.if_named(&app, &caller)?;
    stop_turn(&app, &caller, &id, profile.as_deref(), &head).await.map(|()| StatusCode::NO_CONTENT)
}

/// An AG-UI run.
#[utoipa::path(post, path = "/v1/ag-ui", tag = "frontends", security(("token" = [])), params(InProfile),
    request_body(content = Object, description = "A `RunAgentInput`"),
    responses(
        (status = 200, description = "AG-UI events", body = str, content_type = "text/event-stream"),
        (status = "default", description = "400, 401, 403, 409, 413, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn ag_ui_run(
    State(app): State<Arc<Frontends>>,
    SignedIn(caller): SignedIn,
    query: Result<Query<InProfile>, QueryRejection>,
    head: Parts,
    body: Body,
) -> Result<Response, Problem> {
    let ((post, events), body) =
        parse_large(&app.quota, &caller, body, Large::History, ag_ui::read).await?;
    let profile = profile_of(&app, &caller, query?.0, &post)?;
    if let Some((cluster, node)) = awaiting_node(&app, &caller, &post, &profile, &head).await {
        drop(post);
        return app.forwarder.forward_read(cluster, &node, head, body).await;
    }
    drop(body);
    let lane = app.quota.lane(&caller.owner);
    let response = lane.carry(deliver(&app, &caller, post, profile, &head)).await?;
    Ok(stream_to(app, caller, EVENT_STREAM, response.encode(events)))
}
