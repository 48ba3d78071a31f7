//! `/v1/runs`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::header::ACCEPT;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use dashmap::DashMap;
use futures_util::stream;
use jangate_adapters::run::{Request, Run};
use jangate_auth::Owner;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use super::Frontends;
use super::{A_TURN, InProfile, bad_request, carrier, stream_to};
use crate::api::body::{Large, parse_large};
use crate::api::caller::SignedIn;
use crate::api::problem::{PROBLEM_JSON, Problem};
use crate::cluster::Claim;
use crate::leases::{Purpose, check_methods};
use crate::telemetry::TraceParent;

const KEY_LIFE: Duration = Duration::from_secs(3600);
const MAX_KEY_BYTES: usize = 255;
const MAX_KEYS_PER_USER: usize = 1000;
const MAX_BYTES_PER_USER: usize = 16 * 1024 * 1024;

struct Keyed {
    key: String,
    request: [u8; 32],
    first_used: Instant,
    /// Empty until a start has succeeded, so a refused request can be tried again under its key.
    run: Arc<OnceCell<Run>>,
}

impl Keyed {
    fn is_over(&self) -> bool {
        self.run.get().map_or(Arc::strong_count(&self.run) == 1, Run::has_ended)
    }
}

/// Each user's runs that have an `Idempotency-Key`, oldest first.
#[derive(Default)]
pub(crate) struct KeyedRuns(DashMap<Owner, VecDeque<Keyed>>);

impl KeyedRuns {
    fn slot(
        &self,
        owner: &Owner,
        key: &str,
        request: [u8; 32],
    ) -> Result<Arc<OnceCell<Run>>, Problem> {
        let mut runs = self.0.entry(owner.clone()).or_default();
        runs.retain(|it| it.run.initialized() || !it.is_over());
        match runs.iter().find(|it| it.key == key) {
            Some(known) if known.request == request => Ok(known.run.clone()),
            Some(_) => Err(Problem::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "this Idempotency-Key was used for another request",
            )),
            None => {
                let run = Arc::new(OnceCell::new());
                runs.push_back(Keyed {
                    key: key.into(),
                    request,
                    first_used: Instant::now(),
                    run: run.clone(),
                });
                Ok(run)
            }
        }
    }

    /// Forgets the finished runs that are too old, or too many.
    pub(crate) fn sweep(&self) {
        self.0.retain(|_, runs| {
            let size = |it: &Keyed| it.run.get().map_or(0, Run::bytes);
            let (mut bytes, mut count) = (runs.iter().map(size).sum::<usize>(), runs.len());
            runs.retain(|it| {
                let is_excess =
                    bytes > MAX_BYTES_PER_USER && count > 1 || count > MAX_KEYS_PER_USER;
                let goes = it.is_over() && (is_excess || it.first_used.elapsed() > KEY_LIFE);
                if goes {
                    (bytes, count) = (bytes.saturating_sub(size(it)), count - 1);
                }
                !goes
            });
            !runs.is_empty()
        });
    }
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>, Problem> {
    let Some(key) = headers.get("idempotency-key") else { return Ok(None) };
    let key = key.to_str().ok().filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
    key.map(Some).ok_or_else(|| {
        bad_request(format!("an Idempotency-Key is 1 to {MAX_KEY_BYTES} ASCII characters"))
    })
}

/// Run one turn.
#[utoipa::path(post, path = "/v1/runs", tag = "frontends", security(("token" = [])),
    params(InProfile, ("Idempotency-Key" = Option<String>, Header, description = "A repeat gets the first run's records")),
    request_body(content = Object, description = "`input`, and perhaps `model`, `threadId`, `stream`, `approve`, `maxSteps` and session options"),
    responses(
        (status = 200, description = "stream-json records, or with `stream: false` the result alone",
            content((str = "application/x-ndjson"), (Object = "application/json"))),
        (status = "default", description = "The turn did not start", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn run(
    State(app): State<Arc<Frontends>>,
    SignedIn(caller): SignedIn,
    query: Result<Query<InProfile>, QueryRejection>,
    head: Parts,
    body: Body,
) -> Result<Response, Problem> {
    let headers = &head.headers;
    let key = idempotency_key(headers)?;
    let is_keyed = key.is_some();
    let read =
        move |body: &Bytes| Ok((Request::read(body)?, is_keyed.then(|| Sha256::digest(body))));
    let ((mut request, digest), body) =
        parse_large(&app.quota, &caller, body, Large::Request, read).await?;
    let profile = query?.0.profile.or(request.profile.take());
    let is_streamed = request
        .stream
        .unwrap_or(headers.get(ACCEPT).is_none_or(|wanted| wanted != "application/json"));
    check_methods(&*app.access.profile_for(&caller, profile.as_deref())?, &caller, A_TURN)?;
    let claim = key
        .map(|key| format!("run:{}:{}", caller.owner.digest(), hex::encode(Sha256::digest(key))));
    if let Some((cluster, claim)) = app.forwarder.onward(&head).zip(claim.as_ref()) {
        match cluster
            .claim(claim, (!app.forwarder.shutdown.draining.is_cancelled()).then_some(KEY_LIFE))
            .await
        {
            Claim::Own => {}
            Claim::Of(node) => return app.forwarder.forward_read(cluster, &node, head, body).await,
            Claim::OfLostNode => {
                let why = "this key's run began on a node that has gone, and its records with it; read its thread, or use a new key";
                return Err(Problem::new(StatusCode::GONE, why));
            }
        }
    }
    let slot = match key.zip(digest) {
        None => Arc::default(),
        Some((key, digest)) => {
            let digest = Sha256::new().chain_update(format!("{profile:?}")).chain_update(digest);
            app.keyed_runs.slot(&caller.owner, key, digest.finalize().into())?
        }
    };
    drop(body);
    let (for_task, identity, trace) =
        (app.clone(), caller.clone(), TraceParent::from_headers(headers));
    let lane = app.quota.lane(&caller.owner);
    // A task of its own, so that a keyed run whose client hangs up now is not started twice.
    let started = tokio::spawn(async move {
        let start = async || {
            let (link, _) = carrier::lease(
                &for_task,
                identity,
                profile.as_deref(),
                trace,
                Purpose::Run { chat: None },
            )
            .await?;
            Ok::<_, Problem>(lane.carry(Run::start(link, request)).await?)
        };
        let run = slot.get_or_try_init(start).await.cloned();
        match (&for_task.forwarder.cluster, claim, &run) {
            (Some(cluster), Some(claim), Err(_)) => cluster.release(&claim).await,
            // Another try, which failed, may have released it meanwhile.
            (Some(cluster), Some(claim), Ok(_)) => {
                drop(cluster.claim(&claim, Some(KEY_LIFE)).await)
            }
            _ => {}
        }
        run
    });
    let run = started.await.map_err(|_| jangate_protocol::gateway::Refusal::draining())??;
    Ok(match is_streamed {
        true => stream_to(app, caller, ("application/x-ndjson", " "), run.lines()),
        false => stream_to(app, caller, ("application/json", " "), stream::once(run.result())),
    })
}
