//! `/mcp`.

use utoipa_axum::router::OpenApiRouter;

use super::ApiState;

pub(super) fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
}
