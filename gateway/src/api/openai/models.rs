//! The caller's profiles, as models.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use jangate_adapters::openai::ApiError;
use jangate_auth::Identity;
use jangate_config::Profile;
use jangate_protocol::excerpt;
use serde_json::{Value, json};

use super::error::Error;
use crate::access::require_scope;
use crate::api::caller::SignedIn;
use crate::api::run_routes::RunRoutes;

fn may_use(caller: &Identity, profile: &Profile) -> bool {
    require_scope(caller, profile.scope.as_deref()).is_ok()
}

fn shown(profile: &Profile) -> Value {
    json!({"id": profile.name, "object": "model", "created": 0, "owned_by": "jangate"})
}

/// As at OpenAI, a model that the caller may not use does not exist.
pub(super) fn find(
    routes: &RunRoutes,
    caller: &Identity,
    name: &str,
) -> Result<Arc<Profile>, Error> {
    if !routes.streamer.config.get().profiles.get(name).is_some_and(|it| may_use(caller, it)) {
        let why = format!(
            "you have no profile `{}`; GET /openai/v1/models lists yours",
            excerpt(name, 100)
        );
        return Err(ApiError::new(404, "model_not_found", why).of_param("model").into());
    }
    Ok(routes.access.profile_for(caller, Some(name))?)
}

/// The caller's profiles, as OpenAI's list of models.
#[utoipa::path(get, path = "/openai/v1/models", operation_id = "openai_models", tag = "openai", security(("token" = [])),
    responses((status = 200, description = "OpenAI's list", body = Object), (status = "default", description = "OpenAI's error", body = Object)))]
pub(super) async fn list(
    State(routes): State<Arc<RunRoutes>>,
    SignedIn(caller): SignedIn,
) -> Json<Value> {
    let config = routes.streamer.config.get();
    let models: Vec<_> =
        config.profiles.values().filter(|it| may_use(&caller, it)).map(|it| shown(it)).collect();
    Json(json!({"object": "list", "data": models}))
}

/// One profile, as OpenAI's model.
#[utoipa::path(get, path = "/openai/v1/models/{id}", operation_id = "openai_model", tag = "openai", security(("token" = [])),
    params(("id" = String, Path, description = "The profile's name")),
    responses((status = 200, description = "OpenAI's model", body = Object), (status = "default", description = "OpenAI's error", body = Object)))]
pub(super) async fn one(
    State(routes): State<Arc<RunRoutes>>,
    SignedIn(caller): SignedIn,
    Path(name): Path<String>,
) -> Result<Json<Value>, Error> {
    Ok(Json(shown(&*find(&routes, &caller, &name)?)))
}
