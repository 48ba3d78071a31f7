//! A tool's call: starting or rejoining its run, and responding as that goes on.

use std::sync::Arc;

use axum::response::Response;
use jangate_adapters::mcp::{Call, CallViewer, Client, Earlier, Work};
use jangate_adapters::run::Failure;
use jangate_config::Profile;
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::runs::OnBusy;
use jangate_protocol::threads::check_thread_id;
use sha2::{Digest, Sha256};

use super::http::json;
use crate::api::problem::Problem;
use crate::api::run_routes::RunRoutes;
use crate::api::streaming::StreamKind;
use crate::runs::{Caller, IdempotencyKey, Input, OnHangUp, Reader, RunError, RunRequest};
use crate::telemetry::note_refusal;

pub(super) async fn respond(routes: &RunRoutes, caller: &Caller, call: Call) -> Response {
    let Call { tool, client, work } = call;
    let responder = &client.responder;
    let profile = match routes.profile(caller, Some(tool.clone())) {
        Ok(profile) => profile,
        Err(refusal) if refusal.kind == ErrorKind::Forbidden => {
            note_refusal(&refusal);
            return json(responder.invalid_params(&format!("you have no tool `{tool}`")));
        }
        Err(refusal) => return json(responder.refused(failure(refusal.into()))),
    };
    let (reader, earlier) = match join_run(routes, caller, profile, &client, work).await {
        Ok(joined) => joined,
        Err(RunError::UnknownRun) => {
            return json(
                responder.invalid_params("requestState: you have no such call of this tool"),
            );
        }
        Err(RunError::KeyIsTaken) => {
            return json(
                responder.invalid_params("this session has used this id for another call"),
            );
        }
        Err(error) => return json(responder.refused(failure(error))),
    };
    let kind = if client.gets_events() { StreamKind::Events } else { StreamKind::Json };
    let links = routes.runs.links(caller, &tool);
    let viewer = CallViewer::new(tool, client, reader.run_id().into(), earlier, links);
    routes.streamer.respond(&caller.identity, kind, reader, Box::new(viewer))
}

/// The words and the kind that `/v1/runs` would give, which also logs a refusal.
fn failure(error: RunError) -> Failure {
    RpcError::from(Problem::from(error)).into()
}

async fn join_run(
    routes: &RunRoutes,
    caller: &Caller,
    profile: Arc<Profile>,
    client: &Client,
    work: Work,
) -> Result<(Reader, Earlier), RunError> {
    let (runs, identity) = (&routes.runs, &caller.identity);
    let (mut prompt, body, key) = match work {
        Work::Start { prompt, body, key } => (prompt, body, key),
        Work::Resume { run_id, replies } => {
            return runs.resume_call(caller, &profile, &run_id, replies).await;
        }
        Work::Invalid(why) => return Err(RunError::Invalid(why)),
    };
    // A client can walk away from a question without a word, which must not hold the thread for days.
    if let Some(thread_id) = &prompt.session.thread_id
        && check_thread_id(thread_id).is_ok()
        && runs.has_waiting_call(identity, &profile, thread_id).await?
    {
        prompt.on_busy = OnBusy::Interrupt;
    }
    let earlier = match &key {
        Some(key) => runs.earlier_of_key(identity, key).await?,
        None => Earlier::default(),
    };
    let (name, hashed) = (profile.name.clone(), body.clone());
    let key = move || key.map(|key| IdempotencyKey::new(&key, &name, &Sha256::digest(hashed)));
    let key = routes.quota.work_queue(&identity.owner).run(body.len(), key).await;
    let on_hang_up = if client.cancels_by_hanging_up() {
        OnHangUp::StopUnlessWaiting
    } else {
        OnHangUp::KeepRunning
    };
    let request = RunRequest { profile, input: Input::Prompt(prompt, body), key, on_hang_up };
    Ok((runs.start(caller, request).await?, earlier))
}
