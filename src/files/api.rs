//! Requests to `/v1/files`.
//!
//! They are async, because a blocking client sees no refusal until it has sent the whole file.

use anyhow::{Context, anyhow, bail, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, Method, RequestBuilder, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::local;
use crate::runs::GatewayFlags;

const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.');

pub(super) struct Api {
    client: Client,
    /// That of `/v1/files`, with the project and the profile.
    url: Url,
    token: String,
}

impl Api {
    pub(super) fn new(
        flags: GatewayFlags,
        cwd: Option<String>,
        profile: Option<String>,
    ) -> anyhow::Result<Self> {
        let (address, token) = flags.destination()?;
        let (mut url, in_address) = local::route(address, "/v1/files")?;
        for (key, value) in [("cwd", cwd), ("profile", profile.or(in_address))] {
            if let Some(value) = value {
                url.query_pairs_mut().append_pair(key, &value);
            }
        }
        Ok(Self { client: local::async_http_client(&url)?, url, token })
    }

    /// Without a `path`, it is for the list.
    pub(super) fn request(
        &self,
        method: Method,
        path: Option<&str>,
        query: &[(&str, &str)],
    ) -> anyhow::Result<RequestBuilder> {
        let mut url = self.url.clone();
        if let Some(path) = path {
            // These would be resolved on the way, and so name another file or route.
            let is_beneath = !path.starts_with('/') && path.split('/').all(|name| name != "..");
            ensure!(is_beneath, "`{path}` is absolute or has `..`; give it from the project's top");
            ensure!(path.split('/').any(|it| !matches!(it, "" | ".")), "`{path}` names no file");
            let path = utf8_percent_encode(path, ENCODED);
            url.set_path(&format!("{}/{path}", self.url.path()));
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        Ok(self.client.request(method, url).bearer_auth(self.token.trim()))
    }

    pub(super) async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().await.map_err(|error| {
            if error.is_builder() {
                return anyhow!("the token has characters that no token has");
            }
            let problem =
                if error.is_connect() { "no gateway answers at" } else { "no reply from" };
            let origin = self.url.origin().ascii_serialization();
            anyhow!("{problem} {origin}: {}", anyhow!(error).root_cause())
        })?;
        let status = response.status();
        if !status.is_success() {
            let problem: Value = read_json(response).await.unwrap_or_default();
            bail!("HTTP {status}: {}", problem["detail"].as_str().unwrap_or_default());
        }
        Ok(response)
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> anyhow::Result<T> {
        read_json(self.send(request).await?).await
    }
}

async fn read_json<T: DeserializeOwned>(response: Response) -> anyhow::Result<T> {
    let body = response.bytes().await.context("the reply was cut off")?;
    serde_json::from_slice(&body).context("the reply is not a gateway's")
}
