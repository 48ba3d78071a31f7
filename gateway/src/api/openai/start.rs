//! From a request in either API to its run: a new one, or the one that an earlier try started.

use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::response::Response;
use jangate_adapters::openai::responses::Response as OpenAiResponse;
use jangate_adapters::openai::{ApiError, Ask, Terms, run_of_response};
use jangate_adapters::stream_json::Prompt;
use jangate_config::Profile;
use jangate_protocol::json::Object;
use jangate_protocol::rpc::method;
use sha2::{Digest, Sha256};

use super::error::Error;
use super::models;
use crate::api::body::Large;
use crate::api::run_routes::RunRoutes;
use crate::api::runs::start::idempotency_key;
use crate::leases::check_methods;
use crate::runs::{
    Caller, EPHEMERAL_PREFIX, EarlierTry, IdempotencyKey, Input, OnHangUp, Reader, RetryName,
    RunError, RunRequest,
};

/// OpenAI's own clients send this with each request, and count from 0.
const RETRY_COUNT_HEADER: &str = "x-stainless-retry-count";

type Read<T> = fn(&[u8]) -> Result<(Ask, T), ApiError>;

/// One API's codec, and the `previous_response_id` in what that reads beside the [`Ask`].
pub(super) struct Api<T> {
    pub(super) read: Read<T>,
    pub(super) previous: fn(&T) -> Option<&str>,
}

pub(super) enum Started<T> {
    Here(Box<Run<T>>),
    /// Another node has answered, since it has the run that the request repeats or follows.
    Elsewhere(Response),
}

pub(super) struct Run<T> {
    pub(super) reader: Reader,
    pub(super) asked: Asked,
    pub(super) options: T,
    /// What a background response repeats of its request, before its journal has that.
    pub(super) request: Option<Object>,
}

pub(super) struct Asked {
    pub(super) model: String,
    pub(super) is_streamed: bool,
    pub(super) is_background: bool,
    /// A repeat with its `Idempotency-Key` would only get the same reply.
    pub(super) has_key: bool,
    pub(super) retry_name: Option<RetryName>,
}

/// Whether its agent can do more than answer, and call the caller's functions.
fn has_own_tools(profile: &Profile) -> bool {
    let has_mcp = profile.agent.as_ref().is_some_and(|it| !it.mcp.is_empty() || it.acp.is_some());
    profile.builtins || profile.command.is_some() || !profile.toolsets.is_empty() || has_mcp
}

pub(super) fn unknown_response(error: RunError, param: &str, code: &str) -> Error {
    match error {
        RunError::UnknownRun => {
            ApiError::new(404, code, "you have no stored response with this id")
                .of_param(param)
                .into()
        }
        other => other.into(),
    }
}

pub(super) async fn start<T: Send + 'static>(
    routes: &RunRoutes,
    caller: &Caller,
    (head, body): (Parts, Body),
    Api { read, previous }: Api<T>,
) -> Result<Started<T>, Error> {
    let (runs, identity, key) = (&routes.runs, &caller.identity, idempotency_key(&head.headers)?);
    let retry_count = head.headers.get(RETRY_COUNT_HEADER);
    let hasher =
        (key.is_some() || retry_count.is_some()).then(|| Sha256::new_with_prefix(head.uri.path()));
    let parse =
        move |body: &Bytes| Ok((read(body), hasher.map(|it| it.chain_update(body).finalize())));
    let ((parsed, digest), mut body) =
        routes.parse_body(caller, body, Large::Request, parse).await?;
    let (mut ask, options) = parsed?;
    let profile = models::find(routes, identity, &ask.model)?;
    let can_act = has_own_tools(&profile);
    let retry_name =
        digest.filter(|_| can_act && key.is_none()).map(|it| RetryName::new(&identity.owner, &it));
    let key = key.zip(digest).map(|(key, digest)| IdempotencyKey::new(key, &profile.name, &digest));
    let (model, is_streamed, is_background) =
        (ask.model.clone(), ask.is_streamed, ask.is_background());
    let asked = Asked { model, is_streamed, is_background, has_key: key.is_some(), retry_name };

    let is_retry = retry_count.is_some_and(|it| it != "0");
    let earlier_try = match asked.retry_name.as_ref().filter(|_| is_retry) {
        Some(name) => runs.run_named(name).await?,
        None => None,
    };
    let last_round = || {
        ask.earlier_runs().into_iter().next().map(|it| it.1).filter(|_| can_act && key.is_none())
    };
    if let Some(id) = earlier_try.clone().or_else(last_round)
        && let Some((cluster, node_id)) =
            routes.forwarder.onward(&head).zip(id.strip_prefix(EPHEMERAL_PREFIX))
        && let Ok(Some(node)) = cluster.node_of(node_id)
    {
        return Ok(Started::Elsewhere(
            routes.forwarder.forward_read(cluster, &node, head, body).await?,
        ));
    }
    if let Some(id) = earlier_try {
        match runs.judge_earlier_try(caller, &id, is_background).await? {
            EarlierTry::Harmless => {}
            EarlierTry::Stands(reader) => {
                return Ok(Started::Here(Box::new(Run {
                    reader: *reader,
                    asked,
                    options,
                    request: None,
                })));
            }
            EarlierTry::Lost => return Err(ApiError::of_lost_attempt().into()),
        }
    }

    let queue = routes.quota.work_queue(&identity.owner);
    let mut may_share_thread = ask.is_stored() && previous(&options).is_some();
    loop {
        let (prompt, to_queue) =
            prepare(routes, caller, &profile, ask, previous(&options), may_share_thread).await?;
        let request = OpenAiResponse::request_of(&prompt).filter(|_| is_background);
        // A run that cannot queue stores no body. The posted one then keeps its input counted in memory.
        let input =
            Input::Prompt(Box::new(prompt), to_queue.map_or_else(|| body.clone(), Into::into));
        let (profile, key, on_hang_up) = (profile.clone(), key.clone(), OnHangUp::StopRun);
        let run = RunRequest { profile, input, key, on_hang_up };
        if let Some((cluster, node)) = runs.node_of_key(caller, &run).await? {
            drop(run);
            return Ok(Started::Elsewhere(
                routes.forwarder.forward_read(cluster, &node, head, body).await?,
            ));
        }
        if !may_share_thread {
            body = Bytes::new();
        }
        let started = match asked.retry_name.clone() {
            Some(name) => runs.start_named(caller, run, name).await,
            None => runs.start(caller, run).await,
        };
        match started {
            Ok(reader) => {
                return Ok(Started::Here(Box::new(Run { reader, asked, options, request })));
            }
            // Several responses can follow one at the same time. All but the first get a thread of their own.
            Err(error) if error.is_lost_race() && std::mem::take(&mut may_share_thread) => {
                let body = body.clone();
                ask = queue.run(body.len(), move || read(&body)).await?.0;
            }
            Err(error) if runs.is_spent_budget(caller, &error).await => {
                return Err(ApiError::out_of_budget(error).into());
            }
            Err(error) => {
                if let Some(name) = asked.retry_name.as_ref().filter(|_| !is_retry) {
                    runs.forget_earlier_request(caller, name).await;
                }
                return Err(error.into());
            }
        }
    }
}

/// Adds what the request lacks of the conversation, and makes it a run's.
async fn prepare(
    routes: &RunRoutes,
    caller: &Caller,
    profile: &Profile,
    mut ask: Ask,
    previous_id: Option<&str>,
    may_share_thread: bool,
) -> Result<(Prompt, Option<Vec<u8>>), Error> {
    if let Some(id) = previous_id {
        let unknown =
            |error| unknown_response(error, "previous_response_id", "previous_response_not_found");
        let id = run_of_response(id).ok_or_else(|| unknown(RunError::UnknownRun))?;
        ask.follow(
            routes
                .runs
                .read_previous(caller, &id, profile, may_share_thread)
                .await
                .map_err(unknown)?,
        )?;
    }
    if ask.has_posted_replies() {
        check_methods(profile, &caller.identity, &[method::SESSION_HISTORY_SET])?;
    }
    if has_own_tools(profile) {
        routes.runs.put_back_own_calls(caller, &mut ask).await?;
    }
    let terms = Terms {
        takes_settings: profile.client_settings,
        takes_system_prompt: profile.system_prompt.is_none(),
        saves_files: profile.files,
    };
    let queue = routes.quota.work_queue(&caller.identity.owner);
    Ok(queue.run(ask.bytes(), move || ask.into_run(terms)).await?)
}
