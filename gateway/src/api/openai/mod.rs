//! `/openai/v1`: each profile as a model.

mod completions;
mod error;
mod models;
mod reply;
mod responses;
mod start;

use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(super) use self::error::{SHOULD_RETRY_HEADER, reshape_problems};
use super::ApiState;

pub(super) fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(models::list))
        .routes(routes!(models::one))
        .routes(routes!(completions::create))
        .routes(routes!(responses::create))
        .routes(routes!(responses::read, responses::delete))
        .routes(routes!(responses::cancel))
}
