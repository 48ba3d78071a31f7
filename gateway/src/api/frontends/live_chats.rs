//! Finding and stopping a chat's running turn, on this node or another.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use dashmap::{DashMap, Entry};
use futures_util::future::join_all;
use jangate_adapters::chat::Chat;
use jangate_auth::{Identity, Owner};
use jangate_config::{DEFAULT_PROFILE, Profile};
use sha2::{Digest, Sha256};

use super::Frontends;
use crate::access::require_scope;
use crate::api::problem::Problem;
use crate::cluster::{Cluster, Node};
use crate::leases::LeaseHandle;

pub(super) struct Live {
    pub(super) chat: Chat,
    pub(super) lease: LeaseHandle,
    pub(super) profile: Arc<Profile>,
}

/// What names a chat, as it does its thread: another storage can have the same id.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    owner: Owner,
    storage: String,
    id: String,
}

impl Key {
    fn new(caller: &Identity, id: &str, profile: &Profile) -> Self {
        Self { owner: caller.owner.clone(), storage: profile.storage.name.clone(), id: id.into() }
    }
}

/// The chats that have a turn. An idle chat is only its saved thread.
#[derive(Default)]
pub(crate) struct Chats(DashMap<Key, Arc<Live>>);

/// Lists the turn that `start` begins for as long as it runs, unless the chat already has one.
pub(super) fn begin(
    app: &Arc<Frontends>,
    caller: &Identity,
    id: &str,
    profile: &Profile,
    start: impl FnOnce() -> Live,
) -> Result<Arc<Live>, Problem> {
    let key = Key::new(caller, id, profile);
    let live = match app.chats.0.entry(key.clone()) {
        Entry::Occupied(other) if !other.get().chat.has_ended() => {
            let why = "another message to this chat came first";
            return Err(Problem::new(StatusCode::CONFLICT, why).retryable());
        }
        place => place.insert(Arc::new(start())).clone(),
    };
    let (app, listed) = (app.clone(), live.clone());
    tokio::spawn(async move {
        listed.chat.ended().await;
        app.chats.0.remove_if(&key, |_, other| Arc::ptr_eq(other, &listed));
    });
    Ok(live)
}

/// The turn on this node, in the storage of `profile`. With none, any that the caller may see, and
/// the default profile's first.
pub(super) fn find(
    app: &Frontends,
    caller: &Identity,
    id: &str,
    profile: Option<&Profile>,
) -> Result<Option<Arc<Live>>, Problem> {
    let under = |profile: &Profile| {
        let live = app.chats.0.get(&Key::new(caller, id, profile))?.clone();
        (!live.chat.has_ended()).then_some(live)
    };
    let check = |live: &Live| require_scope(caller, live.profile.scope.as_deref());
    let config = app.config.get();
    let profiles = &config.profiles;
    let live = match profile {
        Some(profile) => under(profile),
        None => (profiles.get(DEFAULT_PROFILE).into_iter().chain(profiles.values()))
            .filter_map(|profile| under(profile))
            .min_by_key(|live| check(live).is_err()),
    };
    live.as_deref().map_or(Ok(()), check)?;
    Ok(live)
}

pub(super) fn digest(chat_id: &str) -> String {
    hex::encode(&Sha256::digest(chat_id)[..16])
}

fn escaped(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02x}")).collect()
}

/// A request with the same token as `head`, and no body.
fn about_chat(
    head: &Parts,
    method: Method,
    id: &str,
    action: &str,
    profile: Option<&Profile>,
) -> Parts {
    let query = profile.map(|it| format!("?profile={}", escaped(&it.name))).unwrap_or_default();
    let mut request = head.clone();
    request.headers.clear();
    request
        .headers
        .extend(head.headers.get(AUTHORIZATION).map(|token| (AUTHORIZATION, token.clone())));
    (request.method, request.uri) = (
        method,
        format!("/v1/ai-sdk/chat/{}/{action}{query}", escaped(id)).parse().unwrap_or_default(),
    );
    request
}

/// The other node that runs this chat's turn. While Valkey is down, each is asked.
pub(super) async fn elsewhere<'a>(
    app: &'a Frontends,
    caller: &Identity,
    id: &str,
    profile: Option<&Profile>,
    head: &Parts,
) -> Option<(&'a Cluster, Node)> {
    let (cluster, chat) = (app.forwarder.onward(head)?, Some(digest(id)));
    if !cluster.is_connected() && !matches!(find(app, caller, id, profile), Ok(None)) {
        return None;
    }
    let leases = app.quota.leases_of(&caller.owner).await;
    if !cluster.is_connected() {
        let has_turn = async |node: Node| {
            let stream = cluster
                .forward(
                    &node,
                    Request::from_parts(
                        about_chat(head, Method::GET, id, "stream", profile),
                        Body::empty(),
                    ),
                )
                .await;
            stream.is_ok_and(|stream| stream.status() == StatusCode::OK).then_some((cluster, node))
        };
        return join_all(cluster.peers().into_iter().map(has_turn))
            .await
            .into_iter()
            .flatten()
            .next();
    }
    let config = app.config.get();
    let shares_storage = |other: &str| {
        let theirs = config.profiles.get(other).map(|it| &it.storage.name);
        profile.is_none_or(|it| theirs == Some(&it.storage.name))
    };
    leases
        .iter()
        .filter(|lease| lease.chat == chat && shares_storage(&lease.profile))
        .find_map(|lease| Some((cluster, cluster.node_of(&lease.id).ok()??)))
}

pub(super) async fn stop_turn(
    app: &Frontends,
    caller: &Identity,
    id: &str,
    profile: Option<&Profile>,
    head: &Parts,
) -> Result<(), Problem> {
    if let Some(live) = find(app, caller, id, profile)? {
        live.chat.stop().await;
    } else if let Some((cluster, node)) = elsewhere(app, caller, id, profile, head).await {
        let status = app
            .forwarder
            .forward_read(
                cluster,
                &node,
                about_chat(head, Method::POST, id, "stop", profile),
                Vec::new(),
            )
            .await?
            .status();
        if !status.is_success() {
            return Err(Problem::new(
                status,
                "the node that runs this chat's turn refused to stop it",
            ));
        }
    }
    Ok(())
}
