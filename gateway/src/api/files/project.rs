//! `/v1/files`.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use jangate_protocol::files::FileList;
use serde::Deserialize;
use utoipa::IntoParams;

use super::receive::Arriving;
use super::send::respond;
use crate::api::caller::SignedIn;
use crate::api::problem::{PROBLEM_JSON, Problem};
use crate::files::Files;

type Queried<T> = Result<Query<T>, QueryRejection>;
type FilePath = Result<Path<String>, PathRejection>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(in crate::api) struct InProject {
    /// The project, as in `session/start`.
    cwd: Option<String>,
    /// The profile to use, if not `default`.
    profile: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(in crate::api) struct Page {
    /// The folder, if not the project's top.
    path: Option<String>,
    /// From 1 to 1000. The default is 200.
    limit: Option<usize>,
    /// The last page's `nextCursor`.
    cursor: Option<String>,
}

/// List one folder of a project, by name.
#[utoipa::path(get, path = "/v1/files", operation_id = "list_files", tag = "files", security(("token" = [])), params(Page, InProject), responses(
    (status = 200, description = "One page", body = ref("#/components/schemas/FileList"), content_type = "application/json"),
    (status = "default", description = "403 if the profile has no files, 404, or 409 if it is not a folder", body = Problem, content_type = PROBLEM_JSON),
))]
pub(in crate::api) async fn list(
    State(files): State<Arc<Files>>,
    SignedIn(caller): SignedIn,
    project: Queried<InProject>,
    page: Queried<Page>,
) -> Result<Json<FileList>, Problem> {
    let (InProject { cwd, profile }, Page { path, limit, cursor }) = (project?.0, page?.0);
    let user = files.admit(&caller, profile.as_deref()).await?;
    Ok(Json(user.list(cwd.as_deref(), &path.unwrap_or_default(), limit, cursor.as_deref()).await?))
}

/// Download a project's file. It takes `Range`, `If-Range` and `If-None-Match`, and `HEAD` too.
#[utoipa::path(get, path = "/v1/files/{*path}", operation_id = "download_file", tag = "files", security(("token" = [])),
    params(("path" = String, Path, description = "From the project's top, with `/` between names"), InProject),
    responses(
        (status = 200, description = "The file, as an attachment", content_type = "application/octet-stream"),
        (status = 206, description = "The range that was asked for", content_type = "application/octet-stream"),
        (status = "default", description = "404, 409 if it is not a file, or 416", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn download(
    State(files): State<Arc<Files>>,
    SignedIn(caller): SignedIn,
    path: FilePath,
    project: Queried<InProject>,
    request: Parts,
) -> Result<Response, Problem> {
    let InProject { cwd, profile } = project?.0;
    let user = files.admit(&caller, profile.as_deref()).await?;
    Ok(respond(user.open(cwd.as_deref(), &path?.0).await?, &request, false))
}

/// Upload a file, and make the folders that lead to it. It replaces the old one only once it is whole.
#[utoipa::path(put, path = "/v1/files/{*path}", operation_id = "upload_file", tag = "files", security(("token" = [])),
    params(("path" = String, Path, description = "From the project's top, with `/` between names"), InProject),
    request_body(description = "The file's bytes", content(("application/octet-stream"))),
    responses(
        (status = 200, description = "The file", body = ref("#/components/schemas/FileEntry"), content_type = "application/json"),
        (status = "default", description = "409 if it is a folder, 413 over `limits.max_file`, or 429 over `limits.disk`", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn upload(
    State(files): State<Arc<Files>>,
    caller: Result<SignedIn, Problem>,
    path: FilePath,
    project: Queried<InProject>,
    request: Request,
) -> Response {
    let mut body = Arriving::new(request);
    let uploaded = async {
        let (SignedIn(caller), InProject { cwd, profile }) = (caller?, project?.0);
        let user = files.admit(&caller, profile.as_deref()).await?;
        let mut upload = user.begin_upload(cwd.as_deref(), &path?.0, body.announced()).await?;
        let mut token = user.watch_token();
        tokio::select! {
            biased;
            refusal = token.ended() => return Err(Problem::of_kind(refusal.kind, refusal.message)),
            copied = body.copy_to(&mut upload, user.limits().stall_timeout) => copied?,
        }
        Ok(upload.finish().await?)
    };
    match uploaded.await {
        Ok(entry) => Json(entry).into_response(),
        Err(problem) => body.refuse(problem),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(in crate::api) struct Depth {
    /// Whether a folder goes with all that is in it.
    recursive: Option<bool>,
}

/// Delete a file, a link or a folder.
#[utoipa::path(delete, path = "/v1/files/{*path}", operation_id = "delete_file", tag = "files", security(("token" = [])),
    params(("path" = String, Path, description = "From the project's top, with `/` between names"), Depth, InProject),
    responses(
        (status = 204, description = "It is gone"),
        (status = "default", description = "404, or 409 for a folder that is not empty", body = Problem, content_type = PROBLEM_JSON),
    ))]
pub(in crate::api) async fn delete(
    State(files): State<Arc<Files>>,
    SignedIn(caller): SignedIn,
    path: FilePath,
    project: Queried<InProject>,
    depth: Queried<Depth>,
) -> Result<StatusCode, Problem> {
    let (InProject { cwd, profile }, Depth { recursive }) = (project?.0, depth?.0);
    let user = files.admit(&caller, profile.as_deref()).await?;
    user.delete(cwd.as_deref(), &path?.0, recursive.unwrap_or(false)).await?;
    Ok(StatusCode::NO_CONTENT)
}
