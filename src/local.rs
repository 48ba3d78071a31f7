//! How commands find and reach the gateway on this machine without flags.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use jangate_client::{Error, Link};
use jangate_config::{bypasses_proxy, is_loopback};
use reqwest::blocking::Client;
use url::Url;

use crate::args::Location;
use crate::{address, token};

const TOKEN_TTL: Duration = Duration::from_secs(12 * 60 * 60);
pub(crate) const HTTP_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) enum Listener {
    Main,
    Admin,
    /// The admin listener of a gateway that may not be running on its config file yet.
    AdminBeforeReload,
}

/// Fills in the address and the token that the flags leave out.
pub(crate) fn destination(
    listener: Listener,
    url: Option<Url>,
    token: Option<String>,
    location: Location,
) -> anyhow::Result<(Url, String)> {
    if let (Some(url), Some(token)) = (&url, &token) {
        return Ok((url.clone(), token.clone()));
    }
    let settings = location.sources().load()?;
    let addresses = address::local(&settings.server);
    let (address, scopes) = match listener {
        Listener::Main => (Some(addresses.address), Vec::new()),
        Listener::Admin | Listener::AdminBeforeReload => (addresses.admin, vec!["admin".into()]),
    };
    let url = match url {
        Some(url) => {
            // The local key's tokens are not for other machines' eyes.
            ensure!(is_loopback(&url), "a gateway elsewhere needs --token");
            url
        }
        None => {
            let address =
                address.context("the gateway has no admin listener; set server.admin_listen")?;
            format!("http://{address}").parse()?
        }
    };
    let sign = match listener {
        Listener::AdminBeforeReload => token::sign_with_existing_key,
        _ => token::sign,
    };
    let sign = || sign(&settings, jangate_auth::LOCAL_SUBJECT, &scopes, TOKEN_TTL);
    Ok((url, token.map_or_else(sign, Ok).context("no --token was given, and none can be made")?))
}

/// The URL of `path` at the gateway's address, and the profile that the address names.
pub(crate) fn route(mut url: Url, path: &str) -> anyhow::Result<(Url, Option<String>)> {
    // `JANGATE_URL` may be written for `chat`, which takes a socket's address too.
    let scheme = match url.scheme() {
        "http" | "ws" => url.set_scheme("http"),
        "https" | "wss" => url.set_scheme("https"),
        _ => Err(()),
    };
    scheme.map_err(|()| anyhow!("--url must start with http:// or https://"))?;
    let base = url.path().trim_end_matches('/');
    let path = format!("{}{path}", base.strip_suffix("/v1/rpc").unwrap_or(base));
    url.set_path(&path);
    let profile = url.query_pairs().find(|(key, _)| key == "profile").map(|it| it.1.into());
    url.set_query(None);
    Ok((url, profile))
}

pub(crate) async fn lease(url: &Url, token: &str, profile: Option<&str>) -> anyhow::Result<Link> {
    naming_gateway(url, Link::websocket(url, token, profile).await)
}

/// Says where the gateway was looked for, if it was not there.
pub(crate) fn naming_gateway(url: &Url, connected: Result<Link, Error>) -> anyhow::Result<Link> {
    match connected {
        Err(Error::Unreachable(why)) => {
            let origin = url.origin().ascii_serialization();
            bail!("cannot connect to {origin}: {why}; is `jangate serve` running there?")
        }
        connected => Ok(connected?),
    }
}

pub(crate) fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A read of the terminal cannot be cancelled, so do not wait for it.
    runtime.shutdown_background();
    outcome
}

pub(crate) fn http_client(url: &Url, timeout: Duration) -> reqwest::Result<Client> {
    reqwest::blocking::ClientBuilder::from(client_builder(url)).timeout(timeout).build()
}

/// It has no time limit.
pub(crate) fn async_http_client(url: &Url) -> reqwest::Result<reqwest::Client> {
    client_builder(url).build()
}

fn client_builder(url: &Url) -> reqwest::ClientBuilder {
    let mut builder = reqwest::Client::builder();
    if bypasses_proxy(url) {
        builder = builder.no_proxy();
    }
    // Loading root certificates is slow, and fails where there are none.
    if url.scheme() == "https" { builder } else { builder.tls_certs_only([]) }
}
