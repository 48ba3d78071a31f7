//! An issuer's published keys: found by discovery, cached, and fetched again as they rotate.

use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jangate_config::{Auth, HttpUrl, Issuer};
use reqwest::{Url, redirect};
use serde_json::Value;
use tokio::sync::watch;

use crate::keys::Key;

const FETCH_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_DOCUMENT_BYTES: usize = 1024 * 1024;
const MAX_REDIRECTS: usize = 3;

enum Location {
    KeySet(Url),
    Discovery(Url),
}

#[derive(Default)]
struct Cache {
    /// The last good set, however old: an outage at the issuer must not lock everyone out.
    keys: Option<(Arc<[Key]>, Instant)>,
    last_attempt: Option<Instant>,
    /// Closes when the fetch that is under way ends.
    fetching: Option<watch::Receiver<()>>,
}

pub(crate) struct PublishedKeys {
    issuer: String,
    location: Location,
    refresh: Duration,
    cooldown: Duration,
    cache: Mutex<Cache>,
}

impl PublishedKeys {
    pub(crate) fn new(issuer: &Issuer, auth: &Auth) -> Result<Self, String> {
        let location = match (&issuer.jwks_url, HttpUrl::parse(&issuer.issuer)) {
            (Some(url), _) => Location::KeySet(url.as_url().clone()),
            (None, Ok(url)) if url.is_https() || is_loopback(url.as_url()) => {
                Location::Discovery(url.join(".well-known/openid-configuration"))
            }
            _ => return Err(
                "discovery needs an https issuer; or set jwks_url, public_key_file or secret_file"
                    .into(),
            ),
        };
        let (refresh, cooldown) = (auth.jwks_refresh, auth.jwks_cooldown);
        Ok(Self {
            issuer: issuer.issuer.clone(),
            location,
            refresh,
            cooldown,
            cache: Mutex::default(),
        })
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Never waits. Keys that have grown old are fetched again in the background.
    pub(crate) fn cached(self: &Arc<Self>) -> Option<Arc<[Key]>> {
        let (keys, fetched) = self.cache().keys.clone()?;
        if fetched.elapsed() >= self.refresh {
            self.start_fetch();
        }
        Some(keys)
    }

    /// The keys after a fetch, if the cooldown allows one. All who ask meanwhile share it.
    pub(crate) async fn fresh(self: &Arc<Self>) -> Option<Arc<[Key]>> {
        if let Some(mut fetching) = self.start_fetch() {
            let _ = fetching.changed().await;
        }
        Some(self.cache().keys.clone()?.0)
    }

    fn start_fetch(self: &Arc<Self>) -> Option<watch::Receiver<()>> {
        let mut cache = self.cache();
        if cache.fetching.is_none()
            && cache.last_attempt.is_none_or(|at| at.elapsed() >= self.cooldown)
        {
            let (done, fetching) = watch::channel(());
            cache.fetching = Some(fetching);
            let this = self.clone();
            // A task of its own, so that a client which hangs up does not cancel it for the others.
            tokio::spawn(async move {
                let fetched = this.fetch().await;
                let mut cache = this.cache();
                match fetched {
                    Ok(keys) => cache.keys = Some((keys.into(), Instant::now())),
                    Err(cause) => {
                        tracing::warn!(issuer = this.issuer, cause, "cannot fetch an issuer's keys")
                    }
                }
                (cache.fetching, cache.last_attempt) = (None, Some(Instant::now()));
                drop(done);
            });
        }
        cache.fetching.clone()
    }

    async fn fetch(&self) -> Result<Vec<Key>, String> {
        let url = match &self.location {
            Location::KeySet(url) => url.clone(),
            Location::Discovery(discovery) => {
                let document = get(discovery).await?;
                if document["issuer"] != *self.issuer {
                    return Err(format!(
                        "discovery names the issuer {:.200}",
                        document["issuer"].to_string()
                    ));
                }
                let url = document["jwks_uri"].as_str().and_then(|url| url.parse::<Url>().ok());
                url.filter(|url| {
                    url.scheme() == "https" || is_loopback(url) && is_loopback(discovery)
                })
                .ok_or("discovery names no https jwks_uri")?
            }
        };
        Key::from_set(&get(&url).await?).ok_or_else(|| format!("{} is not a key set", url.path()))
    }
}

fn is_loopback(url: &Url) -> bool {
    matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
}

async fn get(url: &Url) -> Result<Value, String> {
    let failed = |error: reqwest::Error| {
        let error = error.without_url();
        let root_cause =
            std::iter::successors(Some(&error as &dyn Error), |&it| it.source()).last();
        format!("{}: {}", url.path(), root_cause.unwrap_or(&error))
    };
    let is_https = url.scheme() == "https";
    let mut client = reqwest::Client::builder()
        .user_agent(concat!("jangate/", env!("CARGO_PKG_VERSION")))
        .timeout(FETCH_TIMEOUT)
        .https_only(is_https)
        .redirect(redirect::Policy::limited(MAX_REDIRECTS));
    if is_loopback(url) {
        client = client.no_proxy();
    }
    let client =
        if is_https { client } else { client.tls_certs_only([]) }.build().map_err(failed)?;
    let mut response = client
        .get(url.clone())
        .send()
        .await
        .and_then(|it| it.error_for_status())
        .map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_DOCUMENT_BYTES {
            return Err(format!("{} is over {MAX_DOCUMENT_BYTES} bytes", url.path()));
        }
    }
    serde_json::from_slice(&body).map_err(|_| format!("{} is not JSON", url.path()))
}
