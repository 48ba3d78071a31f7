//! `/admin/reload`, and the queue through which it asks the server for a reload.

use axum::Json;
use axum::extract::{Extension, State};
use axum::http::StatusCode;
use jangate_auth::Identity;
use jangate_config::ConfigError;
use jangate_protocol::gateway::{Owner, Refusal};
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use crate::api::problem::Problem;

/// What a reload did.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReloadReport {
    pub(crate) profiles_added: Vec<String>,
    pub(crate) profiles_removed: Vec<String>,
    /// Changed keys whose old values stay in force.
    pub(crate) restart_needed: Vec<&'static str>,
    /// Those that the config before did not have.
    pub(crate) warnings: Vec<String>,
}

/// Why a reload changed nothing.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReloadError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("the gateway is draining")]
    Draining,
    #[error("reading the config and its key files did not finish; is a disk hung?")]
    Unfinished,
}

pub(crate) struct ReloadRequest {
    /// `None` for a signal.
    pub(crate) admin: Option<Owner>,
    pub(crate) reply: oneshot::Sender<Result<ReloadReport, ReloadError>>,
}

/// One task takes the requests in turn, so a caller who hangs up cannot stop a reload halfway.
#[derive(Clone)]
pub(crate) struct ReloadQueue(mpsc::Sender<ReloadRequest>);

impl ReloadQueue {
    pub(crate) fn new() -> (Self, mpsc::Receiver<ReloadRequest>) {
        let (queue, requests) = mpsc::channel(1);
        (Self(queue), requests)
    }

    pub(crate) async fn reload(&self, admin: Option<Owner>) -> Result<ReloadReport, ReloadError> {
        let (reply, outcome) = oneshot::channel();
        self.0.send(ReloadRequest { admin, reply }).await.map_err(|_| ReloadError::Draining)?;
        outcome.await.map_err(|_| ReloadError::Draining)?
    }
}

pub(super) async fn reload(
    State(queue): State<ReloadQueue>,
    Extension(admin): Extension<Identity>,
) -> Result<Json<ReloadReport>, Problem> {
    queue.reload(Some(admin.owner)).await.map(Json).map_err(|error| {
        let status = match error {
            ReloadError::Draining => return Refusal::draining().into(),
            ReloadError::Config(_) => StatusCode::UNPROCESSABLE_ENTITY,
            ReloadError::Unfinished => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Problem::new(status, error.to_string())
    })
}
