//! An asynchronous HTTP client, for benchmarks that keep many runs going at once.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;

const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// One user of one server.
#[derive(Clone)]
pub(crate) struct Api {
    http: reqwest::Client,
    /// The URL that routes are added to.
    root: String,
    token: String,
}

impl Api {
    pub(crate) fn new(address: SocketAddr, token: &str) -> Result<Self> {
        Self::with_patience(address, token, READ_TIMEOUT)
    }

    /// It gives up on a response after this long a silence.
    pub(crate) fn with_patience(address: SocketAddr, token: &str, time: Duration) -> Result<Self> {
        Self::build(format!("http://{address}"), token, time)
    }

    /// For routes below this URL.
    pub(crate) fn at(root: &str, token: &str) -> Result<Self> {
        Self::build(root.into(), token, READ_TIMEOUT)
    }

    fn build(root: String, token: &str, patience: Duration) -> Result<Self> {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        Ok(Self { http: http.read_timeout(patience).build()?, root, token: token.into() })
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        let url = format!("{}{route}", self.root);
        self.http.request(method, url).bearer_auth(&self.token)
    }

    pub(crate) fn get(&self, route: &str) -> RequestBuilder {
        self.request(Method::GET, route)
    }

    pub(crate) fn post(&self, route: &str, body: &Value) -> RequestBuilder {
        self.post_bytes(route, body.to_string().into())
    }

    pub(crate) fn post_bytes(&self, route: &str, json: Bytes) -> RequestBuilder {
        self.request(Method::POST, route).header("content-type", "application/json").body(json)
    }
}

/// Any status but a success is an error.
pub(crate) async fn accepted(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await?;
    let (status, url) = (response.status(), response.url().clone());
    ensure!(status.is_success(), "{} gave {status}: {}", url.path(), response.text().await?);
    Ok(response)
}

pub(crate) async fn json_of(request: RequestBuilder) -> Result<Value> {
    Ok(serde_json::from_slice(&accepted(request).await?.bytes().await?)?)
}

/// The lines of a streamed response.
pub(crate) struct Lines {
    response: Response,
    buffer: Vec<u8>,
    /// Where the unread part of the buffer starts.
    start: usize,
}

impl Lines {
    pub(crate) fn new(response: Response) -> Self {
        Self { response, buffer: Vec::new(), start: 0 }
    }

    /// `None` at the end of the response. A line that was cut short is not returned.
    pub(crate) async fn next(&mut self) -> Result<Option<&str>> {
        loop {
            if let Some(length) = self.buffer[self.start..].iter().position(|it| *it == b'\n') {
                let line = &self.buffer[self.start..][..length];
                self.start += length + 1;
                return Ok(Some(str::from_utf8(line)?.trim()));
            }
            let Some(chunk) = self.response.chunk().await? else { return Ok(None) };
            self.buffer.drain(..std::mem::take(&mut self.start));
            self.buffer.extend_from_slice(&chunk);
        }
    }
}
