//! `/v1/me/keys`.

use utoipa_axum::router::OpenApiRouter;

use super::ApiState;

pub(super) fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
}
