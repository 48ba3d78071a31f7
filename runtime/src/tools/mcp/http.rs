//! The HTTP client for MCP's streamable HTTP transport.
//!
//! rmcp has one, but it parses an answer before we could repair it.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use jangate_protocol::MAX_LINE_BYTES;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::common::http_header::{HEADER_LAST_EVENT_ID, HEADER_SESSION_ID};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
};
use sse_stream::{Sse, SseStream};

use super::repair::{repaired, repaired_lines, too_long};

type Headers = HashMap<HeaderName, HeaderValue>;
type Failure = StreamableHttpError<io::Error>;
type Events = BoxStream<'static, Result<Sse, SseError>>;

#[derive(Clone)]
pub(super) struct HttpClient(reqwest::Client);

impl HttpClient {
    pub(super) fn new(url: &str) -> reqwest::Result<Self> {
        // A redirect would take the headers to another host.
        let client = crate::net::client_for(url).redirect(reqwest::redirect::Policy::none());
        let client = if url.starts_with("http:") { client.tls_certs_only([]) } else { client };
        client.build().map(Self)
    }

    fn request(&self, method: Method, uri: &str, headers: Headers) -> RequestBuilder {
        let request = self.0.request(method, uri).headers(headers.into_iter().collect());
        request.header(ACCEPT, "text/event-stream, application/json")
    }
}

impl StreamableHttpClient for HttpClient {
    type Error = io::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Failure> {
        let request = self.request(Method::POST, &uri, headers);
        let request =
            request.header(CONTENT_TYPE, "application/json").body(serde_json::to_vec(&message)?);
        let response = send(request, session).await?;
        let status = response.status();
        if !status.is_success() {
            let said = body(response).await.unwrap_or_default();
            // Only an error with the request's id is passed on. Any other would leave the call waiting.
            return match (serde_json::from_str::<ServerJsonRpcMessage>(&said), &message) {
                (Ok(JsonRpcMessage::Error(error)), JsonRpcMessage::Request(request))
                    if error.id.as_ref() == Some(&request.id) =>
                {
                    Ok(StreamableHttpPostResponse::Json(JsonRpcMessage::Error(error), None))
                }
                _ => Err(refused(status, &said)),
            };
        }
        let session = header(&response, HEADER_SESSION_ID).map(String::from);
        if matches!(status, StatusCode::ACCEPTED | StatusCode::NO_CONTENT) {
            Ok(StreamableHttpPostResponse::Accepted)
        } else if is_event_stream(&response) {
            Ok(StreamableHttpPostResponse::Sse(events(response), session))
        } else if matches!(message, JsonRpcMessage::Request(_)) {
            let answer = serde_json::from_str(&body(response).await?)?;
            Ok(StreamableHttpPostResponse::Json(answer, session))
        } else {
            Ok(StreamableHttpPostResponse::Accepted)
        }
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _token: Option<String>,
        headers: Headers,
    ) -> Result<Events, Failure> {
        let request = self.request(Method::GET, &uri, headers);
        let request =
            last_event.into_iter().fold(request, |it, id| it.header(HEADER_LAST_EVENT_ID, id));
        let response = send(request, session).await?;
        match response.status() {
            status if status.is_success() && is_event_stream(&response) => Ok(events(response)),
            StatusCode::OK | StatusCode::METHOD_NOT_ALLOWED => {
                Err(Failure::ServerDoesNotSupportSse)
            }
            status => Err(refused(status, "")),
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _token: Option<String>,
        headers: Headers,
    ) -> Result<(), Failure> {
        send(self.request(Method::DELETE, &uri, headers), Some(session)).await.map(drop)
    }
}

async fn send(request: RequestBuilder, session: Option<Arc<str>>) -> Result<Response, Failure> {
    let request = session.iter().fold(request, |it, id| it.header(HEADER_SESSION_ID, &**id));
    match request.send().await.map_err(failed)? {
        gone if gone.status() == StatusCode::NOT_FOUND && session.is_some() => {
            Err(Failure::SessionExpired)
        }
        response => Ok(response),
    }
}

fn refused(status: StatusCode, said: &str) -> Failure {
    Failure::UnexpectedServerResponse(format!("HTTP {status}: {said}").into())
}

/// Drops the URL from the error, because it may hold a key.
fn failed(error: reqwest::Error) -> io::Error {
    io::Error::other(error.without_url())
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn is_event_stream(response: &Response) -> bool {
    header(response, CONTENT_TYPE.as_str())
        .is_some_and(|kind| kind.to_ascii_lowercase().starts_with("text/event-stream"))
}

async fn body(mut response: Response) -> io::Result<String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        if body.len() + chunk.len() > MAX_LINE_BYTES {
            return Err(too_long());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(repaired(&body))
}

fn events(response: Response) -> Events {
    let mut in_event = 0;
    let lines = repaired_lines(response.bytes_stream().map_err(failed)).map(move |line| {
        let line = line?;
        match line[..] {
            [b'\n'] => in_event = 0,
            [b':', ..] => {}
            _ => in_event += line.len(),
        }
        if in_event > MAX_LINE_BYTES { Err(too_long()) } else { Ok(line) }
    });
    SseStream::from_bytes_stream(lines).boxed()
}
