//! Runs on the cluster's other nodes. A run stays on the node that started it.

use axum::body::Body;
use axum::http::header::AUTHORIZATION;
use axum::http::{Method, Request, StatusCode};
use futures_util::future::join_all;
use jangate_config::Profile;
use jangate_protocol::gateway::{ErrorKind, Refusal};
use jangate_store::runs::KEY_LIFE;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::{Caller, IdempotencyKey, RunError, RunRequest, Runs};
use crate::cluster::{Claim, Cluster, Node};
use crate::leases::{A_TURN, check_methods};

/// What started a run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Front {
    Chat,
    Prompt,
}

/// How a lease tells other nodes which thread it runs in, without sharing the user's id for it.
pub(super) fn thread_digest(thread_id: &str, front: Front) -> String {
    let digest = hex::encode(&Sha256::digest(thread_id)[..16]);
    match front {
        Front::Chat => digest,
        Front::Prompt => format!("prompt:{digest}"),
    }
}

/// Calls one of a chat's routes on another node, with the caller's own token.
async fn ask(
    (cluster, node): (&Cluster, &Node),
    caller: &Caller,
    (method, action): (Method, &str),
    id: &str,
    profile: Option<&Profile>,
) -> Result<StatusCode, Refusal> {
    let escaped = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
    let query = profile.map(|it| format!("?profile={}", escaped(&it.name))).unwrap_or_default();
    let token = caller.identity.token.as_ref().map_or("", |token| token.expose());
    let request = Request::builder()
        .method(method)
        .uri(format!("/v1/ai-sdk/chat/{}/{action}{query}", escaped(id)))
        .header(AUTHORIZATION, format!("Bearer {token}"))
        .body(Body::empty())
        .map_err(|_| ErrorKind::Forbidden.because("the chat's id is too long"))?;
    Ok(cluster.forward(node, request).await?.status())
}

impl Runs {
    fn cluster_for(&self, caller: &Caller) -> Option<&Cluster> {
        self.cluster.as_deref().filter(|_| !caller.is_forwarded)
    }

    /// The other node that has the run of this request's key. If there is none, the
    /// request's idempotency key is now this node's, so go on with [`Self::start`].
    pub(crate) async fn node_of_key(
        &self,
        caller: &Caller,
        request: &RunRequest,
    ) -> Result<Option<(&Cluster, Node)>, RunError> {
        let Some((cluster, key)) = self.cluster_for(caller).zip(request.key.as_ref()) else {
            return Ok(None);
        };
        // A request that is bound to be refused must not take the key.
        check_methods(&request.profile, &caller.identity, A_TURN)?;
        let life = (!self.shutdown.draining.is_cancelled()).then_some(KEY_LIFE);
        match cluster.claim(&key.claim_name(&caller.identity.owner), life).await {
            Claim::Own => Ok(None),
            Claim::Of(node) => Ok(Some((cluster, node))),
            Claim::OfLostNode => Err(RunError::KeyIsOnLostNode),
        }
    }

    /// Keeps this node's claim on a key if its run has started, and otherwise frees it.
    pub(super) async fn settle_claim(&self, caller: &Caller, key: &IdempotencyKey, has_run: bool) {
        let Some(cluster) = &self.cluster else { return };
        let name = key.claim_name(&caller.identity.owner);
        if has_run {
            // Claimed again, since another request with this key may have failed and freed it.
            cluster.claim(&name, Some(KEY_LIFE)).await;
        } else {
            cluster.release(&name).await;
        }
    }

    /// The other node that has this chat's run.
    pub(crate) async fn node_of_chat(
        &self,
        caller: &Caller,
        id: &str,
        profile: Option<&Profile>,
    ) -> Option<(&Cluster, Node)> {
        self.node_of_thread(caller, id, profile, &[Front::Chat]).await
    }

    /// While Valkey is down, it finds only a chat's run.
    async fn node_of_thread(
        &self,
        caller: &Caller,
        id: &str,
        profile: Option<&Profile>,
        fronts: &[Front],
    ) -> Option<(&Cluster, Node)> {
        let cluster = self.cluster_for(caller)?;
        if !cluster.is_connected() && !matches!(self.chat_run(caller, id, profile).await, Ok(None))
        {
            return None;
        }
        let leases = self.quota.leases_of(&caller.identity.owner).await;
        // While Valkey is down, that list is out of date, so each node is asked.
        if !cluster.is_connected() {
            let has_run = async |node: Node| {
                let status =
                    ask((cluster, &node), caller, (Method::GET, "stream"), id, profile).await;
                status.is_ok_and(|status| status == StatusCode::OK).then_some((cluster, node))
            };
            return join_all(cluster.peers().into_iter().map(has_run))
                .await
                .into_iter()
                .flatten()
                .next();
        }
        let config = self.config.get();
        let digests: Vec<_> = fronts.iter().map(|it| Some(thread_digest(id, *it))).collect();
        let shares_storage = |other: &str| {
            let theirs = config.profiles.get(other).map(|it| &it.storage.name);
            profile.is_none_or(|it| theirs == Some(&it.storage.name))
        };
        leases
            .iter()
            .filter(|lease| digests.contains(&lease.chat) && shares_storage(&lease.profile))
            .find_map(|lease| Some((cluster, cluster.node_of(&lease.id).ok()??)))
    }

    pub(super) async fn stop_elsewhere(
        &self,
        caller: &Caller,
        id: &str,
        profile: Option<&Profile>,
        fronts: &[Front],
    ) -> Result<(), RunError> {
        let Some((cluster, node)) = self.node_of_thread(caller, id, profile, fronts).await else {
            // Without Valkey a prompt's run cannot be found, so every node is told to stop it.
            let cluster = self.cluster_for(caller).filter(|it| !it.is_connected());
            if let Some(cluster) = cluster.filter(|_| fronts.contains(&Front::Prompt)) {
                let stop = async |node: Node| {
                    ask((cluster, &node), caller, (Method::POST, "stop"), id, profile).await
                };
                join_all(cluster.peers().into_iter().map(stop)).await;
            }
            return Ok(());
        };
        let status = ask((cluster, &node), caller, (Method::POST, "stop"), id, profile).await?;
        if status.is_success() { Ok(()) } else { Err(RunError::StopRefused(status)) }
    }
}
