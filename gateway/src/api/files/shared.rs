//! `/v1/shared-files`.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{FromRef, FromRequestParts, Path, Query, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use jangate_auth::Identity;
use jangate_protocol::files::FileLink;
use serde::Deserialize;
use utoipa::IntoParams;

use super::send::respond;
use crate::access::Access;
use crate::api::ApiState;
use crate::api::base_url::BaseUrl;
use crate::api::caller::{SignedIn, count_connection};
use crate::api::problem::{PROBLEM_JSON, Problem};
use crate::api::run_routes::InProfile;
use crate::files::Files;
use crate::quota::Quota;

type FileId = Result<Path<String>, PathRejection>;
type ProfileQuery = Result<Query<InProfile>, QueryRejection>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Signed {
    /// In a link, where it takes the place of the token and the profile.
    signature: Option<String>,
}

/// Who may read the file that the route names, by a link or by a token.
pub(in crate::api) struct Reader {
    identity: Identity,
    profile: Option<String>,
    by_link: bool,
}

impl FromRequestParts<ApiState> for Reader {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &ApiState) -> Result<Self, Problem> {
        let Some(signature) = Query::<Signed>::try_from_uri(&parts.uri)?.0.signature else {
            let SignedIn(identity) = SignedIn::from_request_parts(parts, state).await?;
            let InProfile { profile } = Query::try_from_uri(&parts.uri)?.0;
            return Ok(Self { identity, profile, by_link: false });
        };
        let Path(id) = Path::<String>::from_request_parts(parts, state).await?;
        let (access, quota) = (Arc::<Access>::from_ref(state), Arc::<Quota>::from_ref(state));
        let (identity, profile) = access.honour_file_link(&id, &signature)?;
        count_connection(&quota, parts, &identity)?;
        quota.spend_request(&identity).await?;
        Ok(Self { identity, profile: Some(profile), by_link: true })
    }
}

/// Download a file that an agent has shared, with a token or by a link. It takes ranges too.
#[utoipa::path(get, path = "/v1/shared-files/{id}", operation_id = "download_shared_file", tag = "files", security(("token" = []), ()),
    params(("id" = String, Path, description = "The `file_id` of a `file` event"), Signed, InProfile),
    responses(
        (status = 200, description = "The file, as an attachment of its own media type", content_type = "*/*"),
        (status = 206, description = "The range that was asked for", content_type = "*/*"),
        (status = "default", description = "401 if the link has expired or is revoked, 404, or 416", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn download(
    State(files): State<Arc<Files>>,
    Reader { identity, profile, by_link }: Reader,
    id: FileId,
    request: Parts,
) -> Result<Response, Problem> {
    let user = files.admit(&identity, profile.as_deref()).await?;
    Ok(respond(user.open_shared(id?.0).await?, &request, by_link))
}

/// Get a link to a shared file. It needs no token, and lasts five minutes.
#[utoipa::path(post, path = "/v1/shared-files/{id}/link", operation_id = "link_shared_file", tag = "files", security(("token" = [])),
    params(("id" = String, Path, description = "The `file_id` of a `file` event"), InProfile),
    responses(
        (status = 200, description = "The link", body = ref("#/components/schemas/FileLink"), content_type = "application/json"),
        (status = "default", description = "404", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn link(
    State(files): State<Arc<Files>>,
    SignedIn(caller): SignedIn,
    BaseUrl(base): BaseUrl,
    id: FileId,
    query: ProfileQuery,
) -> Result<Json<FileLink>, Problem> {
    let user = files.admit(&caller, query?.0.profile.as_deref()).await?;
    let link = user.link_shared(id?.0).await?;
    Ok(Json(FileLink { url: base + &link.url, ..link }))
}

/// Delete a shared file, which frees its room and ends its links.
#[utoipa::path(delete, path = "/v1/shared-files/{id}", operation_id = "delete_shared_file", tag = "files", security(("token" = [])),
    params(("id" = String, Path, description = "The `file_id` of a `file` event"), InProfile),
    responses(
        (status = 204, description = "It is gone"),
        (status = "default", description = "404", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn delete(
    State(files): State<Arc<Files>>,
    SignedIn(caller): SignedIn,
    id: FileId,
    query: ProfileQuery,
) -> Result<StatusCode, Problem> {
    let user = files.admit(&caller, query?.0.profile.as_deref()).await?;
    user.delete_shared(id?.0).await?;
    Ok(StatusCode::NO_CONTENT)
}
