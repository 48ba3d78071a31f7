//! The token in an `Authorization` header.

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use jangate_auth::Identity;
use jangate_protocol::gateway::{ErrorKind, Refusal};

use crate::app::App;

/// `None` if there is no such header.
pub(super) async fn identity(app: &App, headers: &HeaderMap) -> Result<Option<Identity>, Refusal> {
    let Some(header) = headers.get(AUTHORIZATION) else { return Ok(None) };
    match header.to_str().ok().and_then(|header| header.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
            app.identify(token).await.map(Some)
        }
        _ => Err(ErrorKind::Unauthenticated.because("Authorization must be `Bearer TOKEN`")),
    }
}
