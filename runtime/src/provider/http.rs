//! A streaming HTTP request to a provider, and its failures in words fit for the client.

use std::error::Error;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use jangate_config::{HttpUrl, Provider};
use jangate_protocol::excerpt;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Response, redirect};
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::sse::SseParser;
use super::{Cause, ProviderError};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_STREAM_BYTES: usize = 256 * 1024 * 1024;
const MAX_ERROR_BODY_BYTES: usize = 64 * 1024;
const MAX_ERROR_BYTES: usize = 2000;

/// Describes failures without the provider's address or keys.
struct Blame {
    name: String,
    provider: Provider,
}

impl Blame {
    fn stall_timeout(&self) -> Duration {
        self.provider.stall_timeout
    }

    fn failure(&self, why: &str) -> ProviderError {
        let masked = self.provider.mask(why.to_owned());
        format!("provider `{}`: {}", self.name, excerpt(&masked, MAX_ERROR_BYTES)).into()
    }

    fn transport(&self, what: &str, error: reqwest::Error) -> ProviderError {
        let error = error.without_url();
        let root_cause =
            std::iter::successors(Some(&error as &dyn Error), |&it| it.source()).last();
        let failure = self.failure(&format!("{what}: {}", root_cause.unwrap_or(&error)));
        ProviderError { cause: Cause::Passing(None), ..failure }
    }
}

pub(crate) struct EventSource {
    blame: Blame,
    response: Response,
    parser: SseParser,
    unparsed: Bytes,
    received: usize,
    /// Kept, because moving a timer later costs less than making one for each token.
    stall: Pin<Box<Sleep>>,
}

impl EventSource {
    /// Posts `body` to `path` under the provider's address. Its own headers override `headers`.
    pub(super) async fn post(
        name: &str,
        provider: &Provider,
        path: &str,
        headers: &[(&str, String)],
        body: Bytes,
    ) -> Result<Self, ProviderError> {
        let blame = Blame { name: name.to_owned(), provider: provider.clone() };
        let base_url =
            provider.base_url.as_ref().ok_or_else(|| blame.failure("it has no base_url"))?;
        let own_headers = provider.headers.iter().map(|(name, value)| (&**name, value.expose()));
        let headers = headers.iter().map(|(name, value)| (*name, &**value)).chain(own_headers);
        let request = client(provider, base_url)
            .map_err(|error| blame.transport("cannot set up HTTP", error))?
            .post(base_url.join(path))
            .headers(header_map(headers).map_err(|why| blame.failure(&why))?)
            .body(body);

        // A stall is not retried, which would only multiply the wait.
        let response = timeout(blame.stall_timeout(), request.send())
            .await
            .map_err(|_| blame.failure("cannot be reached: it timed out"))?
            .map_err(|it| blame.transport("cannot be reached", it))?;
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let is_document = content_type.is_some_and(|it| it.contains("json") || it.contains("html"));
        let status = response.status();
        if !status.is_success() || is_document {
            let note = if status.is_success() { ", but not an event stream" } else { "" };
            let wait = retry_after(response.headers());
            let start = timeout(blame.stall_timeout(), read_start(response)).await;
            let words = error_words(&start.unwrap_or_default());
            let why = format!("HTTP {status}{note}: {words}");
            let failure = blame.failure(why.trim_end_matches([':', ' ']));
            return Err(ProviderError {
                cause: Cause::of_status(status.as_u16(), &words, wait),
                ..failure
            });
        }
        Ok(Self {
            stall: Box::pin(sleep(blame.stall_timeout())),
            blame,
            response,
            parser: SseParser::default(),
            unparsed: Bytes::new(),
            received: 0,
        })
    }

    /// The data of the next event. Keep-alive comments do not hold off the stall timeout.
    pub(super) async fn next(&mut self) -> Result<Option<Vec<u8>>, ProviderError> {
        if let Some(deadline) = Instant::now().checked_add(self.blame.stall_timeout()) {
            self.stall.as_mut().reset(deadline);
        }
        loop {
            let parsed = self.parser.next(&mut self.unparsed);
            if let Some(data) = parsed.map_err(|why| self.failure(&why))? {
                return Ok(Some(data));
            }
            let chunk = tokio::select! {
                biased;
                () = &mut self.stall => return Err(self.failure("the stream timed out")),
                chunk = self.response.chunk() => chunk,
            };
            match chunk {
                Ok(Some(chunk)) => self.unparsed = chunk,
                Ok(None) => return Ok(self.parser.finish()),
                Err(error) => return Err(self.blame.transport("the stream broke off", error)),
            }
            self.received += self.unparsed.len();
            if self.received > MAX_STREAM_BYTES {
                return Err(self.failure(&format!("its reply is over {MAX_STREAM_BYTES} bytes")));
            }
        }
    }

    fn failure(&self, why: &str) -> ProviderError {
        self.blame.failure(why)
    }

    /// For a stream that reports an error, or is cut short.
    pub(super) fn broken(&self, why: &str) -> ProviderError {
        ProviderError { cause: Cause::of_broken_stream(why), ..self.failure(why) }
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

/// Built on first use. Loading root certificates costs time and memory, so plain HTTP skips it.
fn client(provider: &Provider, url: &HttpUrl) -> reqwest::Result<Client> {
    type Settings = (String, Duration);
    static CLIENTS: Mutex<Vec<(Settings, Client)>> = Mutex::new(Vec::new());
    let connect = provider.connect_timeout;
    let wanted = (url.join("").to_string(), connect);
    let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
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

fn header_map<'a>(headers: impl Iterator<Item = (&'a str, &'a str)>) -> Result<HeaderMap, String> {
    let mut map = HeaderMap::new();
    map.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    map.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
    for (name, value) in headers {
        let (Ok(key), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
        else {
            return Err(format!("its `{name}` header has a character that HTTP does not allow"));
        };
        map.insert(key, value);
    }
    Ok(map)
}

async fn read_start(mut response: Response) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_BODY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    body
}

/// The message in an error body, or else the body itself.
pub(super) fn error_words(body: &[u8]) -> String {
    let text = jangate_protocol::json::repaired(String::from_utf8_lossy(body).into());
    let json = jangate_protocol::json::tree(&text).unwrap_or_default();
    ["/error/message", "/0/error/message", "/error", "/message", "/detail"]
        .into_iter()
        .find_map(|place| json.pointer(place)?.as_str())
        .map_or_else(|| text.trim().to_owned(), String::from)
}
