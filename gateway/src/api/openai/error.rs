//! Errors in OpenAI's shape, with the headers by which its clients decide on a retry.

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderName, HeaderValue};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use jangate_adapters::openai::ApiError;
use jangate_protocol::gateway::Refusal;

use crate::api::problem::{Problem, status};
use crate::runs::RunError;

pub(in crate::api) const SHOULD_RETRY_HEADER: HeaderName =
    HeaderName::from_static("x-should-retry");

pub(super) struct Error(pub(super) ApiError);

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self(problem.into())
    }
}

impl From<RunError> for Error {
    fn from(error: RunError) -> Self {
        Problem::from(error).into()
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Problem::from(refusal).into()
    }
}

impl Error {
    /// Keeps the response's other headers.
    fn put_into(self, response: &mut Response) {
        let Self(error) = self;
        (*response.status_mut(), *response.body_mut()) =
            (status(error.status), Body::from(error.body().to_string()));
        let headers = response.headers_mut();
        headers.remove(CONTENT_LENGTH);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(
            SHOULD_RETRY_HEADER,
            HeaderValue::from_static(if error.may_retry { "true" } else { "false" }),
        );
        if error.may_retry {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response = Response::default();
        self.put_into(&mut response);
        response
    }
}

/// For the refusals that come before a handler: by the token, the origin, the path or the method.
pub(in crate::api) async fn reshape_problems(request: Request, next: Next) -> Response {
    let is_openai = request.uri().path().starts_with("/openai/");
    let mut response = next.run(request).await;
    if is_openai && let Some(problem) = response.extensions_mut().remove::<Problem>() {
        Error::from(problem).put_into(&mut response);
    }
    response
}
