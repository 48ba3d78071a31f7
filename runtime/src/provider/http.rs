//! A streaming HTTP request to a provider.

use std::error::Error;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use jangate_config::{HttpUrl, ModelSettings, Provider};
use jangate_protocol::sse::SseParser;
use jangate_protocol::{broker, excerpt};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Response, StatusCode, redirect};
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::api::Route;
use super::error::{NO_RESPONSE, Report, StreamError, explain};
use super::{ErrorKind, Model, ProviderError};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_STREAM_BYTES: usize = 256 * 1024 * 1024;
const MAX_ERROR_BODY_BYTES: usize = 64 * 1024;
const MAX_ERROR_BYTES: usize = 2000;

/// A process's HTTP clients, kept so that requests reuse their connections.
#[derive(Default)]
pub(crate) struct HttpClients(Mutex<Vec<(ClientSettings, Client)>>);

/// The base URL and the connect timeout.
type ClientSettings = (String, Duration);

impl HttpClients {
    /// Built on first use. Loading root certificates costs time and memory, so plain HTTP skips it.
    fn get(&self, provider: &Provider, url: &HttpUrl) -> reqwest::Result<Client> {
        let connect = provider.connect_timeout;
        let wanted = (url.join("").to_string(), connect);
        let mut clients = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, client)) = clients.iter().find(|(settings, _)| *settings == wanted) {
            return Ok(client.clone());
        }
        let builder = crate::net::client_for(&wanted.0)
            .user_agent(concat!("jangate/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(connect)
            // A redirect would take custom headers, which may be keys, to another host.
            .redirect(redirect::Policy::none());
        let client = if url.is_https() { builder } else { builder.tls_certs_only([]) }.build()?;
        clients.push((wanted, client.clone()));
        Ok(client)
    }
}

/// A provider, with what is needed to classify and word its errors.
struct Endpoint {
    name: String,
    provider: Provider,
    model: String,
    settings: ModelSettings,
}

impl Endpoint {
    fn stall_timeout(&self) -> Duration {
        self.provider.stall_timeout
    }

    /// Takes keys out of text that clients will read.
    fn masked(&self, text: &str) -> String {
        excerpt(&self.provider.mask(text.to_owned()), MAX_ERROR_BYTES)
    }

    fn error(&self, kind: ErrorKind, why: &str) -> ProviderError {
        ProviderError::new(kind, format!("provider `{}`: {}", self.name, self.masked(why)))
    }

    fn connection_error(&self, what: &str, error: reqwest::Error) -> ProviderError {
        let error = error.without_url();
        let root_cause =
            std::iter::successors(Some(&error as &dyn Error), |&it| it.source()).last();
        self.error(ErrorKind::Unreachable, &format!("{what}: {}", root_cause.unwrap_or(&error)))
    }

    /// For a response that is not an event stream.
    async fn response_error(&self, response: Response) -> ProviderError {
        let (status, retry_after) = (response.status(), retry_after(response.headers()));
        let header = |name| response.headers().get(name).and_then(|it| it.to_str().ok());
        let of_broker = header(broker::ERROR_HEADER).map(broker::Kind::parse);
        let is_final = header("x-should-retry") == Some("false");
        let body = timeout(self.stall_timeout(), read_start(response)).await;
        let mut report = Report::read(&body.unwrap_or_default());
        if let Some(kind) = of_broker {
            let error = ProviderError::of_broker(kind, &self.name, &self.masked(&report.message));
            return ProviderError { retry_after, is_final, ..error };
        }
        report.retry_after = retry_after.or(report.retry_after);
        self.reported_error(Some(status), report)
    }

    /// An error within a stream has no `status`.
    fn reported_error(&self, status: Option<StatusCode>, report: Report) -> ProviderError {
        let kind = report.kind(status.map(|it| it.as_u16()), &self.settings);
        // The gateway finds `HTTP 429` in this text, as it does in Jan's, and refunds the request.
        let status = status.map_or_else(String::new, |status| match status.is_success() {
            true => format!("HTTP {status}, but not an event stream: "),
            false => format!("HTTP {status}: "),
        });
        let said = self.masked(format!("{status}{}", report.message).trim_end_matches([':', ' ']));
        let retry_after = report.retry_after;
        let message = explain(kind, &self.name, &self.model, &said, retry_after);
        let report = Some(Box::new(report));
        ProviderError { retry_after, report, ..ProviderError::new(kind, message) }
    }

    /// The provider's configured headers override the API's.
    fn headers(&self, route: &Route) -> Result<HeaderMap, ProviderError> {
        let mut map = HeaderMap::new();
        map.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        map.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        let of_api = route.headers.iter().map(|(name, value)| (*name, &**value));
        let configured = self.provider.headers.iter().map(|(name, it)| (&**name, it.expose()));
        for (name, value) in of_api.chain(configured) {
            let (Ok(key), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
            else {
                let why = format!("its `{name}` header has a character that HTTP does not allow");
                return Err(self.error(ErrorKind::Misconfigured, &why));
            };
            map.insert(key, value);
        }
        Ok(map)
    }
}

/// The server-sent events of one response.
pub(super) struct EventSource {
    endpoint: Endpoint,
    response: Response,
    parser: SseParser,
    unparsed: Bytes,
    received: usize,
    /// One timer for the whole stream, because resetting it costs less than making one for each token.
    stall: Pin<Box<Sleep>>,
}

impl EventSource {
    pub(super) async fn post(
        clients: &HttpClients,
        model: &Model,
        provider: &Provider,
        route: &Route,
        body: Bytes,
    ) -> Result<Self, ProviderError> {
        let endpoint = Endpoint {
            name: model.provider.clone(),
            provider: provider.clone(),
            model: model.id.clone(),
            settings: model.settings.clone(),
        };
        let Some(root) = &provider.api_root() else {
            return Err(endpoint.error(ErrorKind::Misconfigured, "it has no base_url"));
        };
        let request = clients
            .get(provider, root)
            .map_err(|error| endpoint.connection_error("cannot set up HTTP", error))?
            .post(route.url(root))
            .headers(endpoint.headers(route)?)
            .body(body);
        let response = timeout(endpoint.stall_timeout(), request.send())
            .await
            .map_err(|_| endpoint.error(ErrorKind::TimedOut, NO_RESPONSE))
            .and_then(|sent| sent.map_err(|it| endpoint.connection_error("cannot be reached", it)))
            .map_err(|error| ProviderError { unreachable: true, ..error })?;
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let is_document = content_type.is_some_and(|it| it.contains("json") || it.contains("html"));
        if !response.status().is_success() || is_document {
            return Err(endpoint.response_error(response).await);
        }
        Ok(Self {
            stall: Box::pin(sleep(endpoint.stall_timeout())),
            endpoint,
            response,
            parser: SseParser::default(),
            unparsed: Bytes::new(),
            received: 0,
        })
    }

    /// The data of the next event. Keep-alive comments do not hold off the stall timeout.
    pub(super) async fn next(&mut self) -> Result<Option<Vec<u8>>, ProviderError> {
        if let Some(deadline) = Instant::now().checked_add(self.endpoint.stall_timeout()) {
            self.stall.as_mut().reset(deadline);
        }
        loop {
            let parsed = self.parser.next(&mut self.unparsed);
            if let Some(data) = parsed
                .map_err(|it| self.endpoint.error(ErrorKind::Unusable, &format!("it sent {it}")))?
            {
                return Ok(Some(data));
            }
            let chunk = tokio::select! {
                biased;
                () = &mut self.stall => return Err(self.stall_error()),
                chunk = self.response.chunk() => chunk,
            };
            match chunk {
                Ok(Some(chunk)) => self.unparsed = chunk,
                Ok(None) => return Ok(self.parser.finish()),
                // The broker has the same timeout, began to wait a little earlier, and can only cut.
                Err(_) if self.has_nearly_stalled() => return Err(self.stall_error()),
                Err(error) => {
                    return Err(self.endpoint.connection_error("the stream broke off", error));
                }
            }
            self.received += self.unparsed.len();
            if self.received > MAX_STREAM_BYTES {
                let why = format!("its reply is over {MAX_STREAM_BYTES} bytes");
                return Err(self.endpoint.error(ErrorKind::Unusable, &why));
            }
        }
    }

    fn has_nearly_stalled(&self) -> bool {
        self.stall.deadline().duration_since(Instant::now()) < self.endpoint.stall_timeout() / 10
    }

    fn stall_error(&self) -> ProviderError {
        self.endpoint.error(ErrorKind::TimedOut, "the stream timed out")
    }

    pub(super) fn stream_error(&self, error: StreamError) -> ProviderError {
        match error {
            StreamError::Reported(report) => self.endpoint.reported_error(None, *report),
            ours => self.endpoint.error(ours.kind(), &ours.to_string()),
        }
    }

    /// Reads the end of the body in the background, so that the connection can be used again.
    pub(super) fn release(self) {
        tokio::spawn(timeout(RELEASE_TIMEOUT, read_start(self.response)));
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let seconds =
        |text: &str, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
    let until = |date| {
        Some(
            httpdate::parse_http_date(date)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    let precise = header("retry-after-ms").and_then(|text| seconds(text, 0.001));
    precise.or_else(|| {
        header("retry-after").and_then(|text| seconds(text, 1.0).or_else(|| until(text)))
    })
}

/// The start of the body, which is enough for an error's message.
async fn read_start(mut response: Response) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_BODY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    body
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(headers: &[(&'static str, &str)]) -> Option<Duration> {
        let header = |&(name, value): &(&'static str, &str)| {
            (HeaderName::from_static(name), HeaderValue::try_from(value).unwrap())
        };
        retry_after(&headers.iter().map(header).collect())
    }

    #[test]
    fn a_requested_wait_is_read_in_each_form_and_nonsense_is_ignored() {
        let millis = |count| Some(Duration::from_millis(count));
        assert_eq!(wait(&[("retry-after", "1.5")]), millis(1500));
        assert_eq!(wait(&[("retry-after", "9"), ("retry-after-ms", "250")]), millis(250));
        assert_eq!(wait(&[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")]), millis(0));
        for nonsense in ["soon", "-1", "NaN", "1e99"] {
            assert_eq!(wait(&[("retry-after", nonsense)]), None, "{nonsense}");
        }
    }
}
