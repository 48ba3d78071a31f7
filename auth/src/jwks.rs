//! An issuer's published keys: found by discovery, cached, and fetched again as they rotate.

use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jangate_config::{Auth, HttpUrl, Issuer, bypasses_proxy, is_loopback};
use reqwest::{Url, redirect};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::keys::Key;
use crate::token::parse_json;

const FETCH_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a sign-in waits for an issuer whose last fetch failed, before it uses the cached keys.
const OUTAGE_WAIT: Duration = Duration::from_secs(1);
const MAX_DOCUMENT_BYTES: usize = 1024 * 1024;
const MAX_REDIRECTS: usize = 3;

#[derive(Clone, PartialEq)]
enum Location {
    KeySet(Url),
    Discovery(Url),
}

#[derive(Default)]
struct Cache {
    /// The last good set, however old: an outage at the issuer must not lock everyone out.
    keys: Option<(Arc<[Key]>, Instant)>,
    last_attempt: Option<Instant>,
    is_failing: bool,
    /// Closes when the fetch that is under way ends.
    fetching: Option<watch::Receiver<()>>,
}

#[derive(Clone)]
pub(crate) struct PublishedKeys {
    issuer: String,
    location: Location,
    refresh: Duration,
    cooldown: Duration,
    /// Shared with the same issuer of the config before a reload.
    cache: Arc<Mutex<Cache>>,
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
            cache: Arc::default(),
        })
    }

    /// These settings with the cache of `earlier`, if both fetch one issuer's keys from one place.
    pub(crate) fn with_cache_of(&self, earlier: &Self) -> Option<Self> {
        let is_same = self.issuer == earlier.issuer && self.location == earlier.location;
        is_same.then(|| Self { cache: earlier.cache.clone(), ..self.clone() })
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the keys, and whether the cached ones were too old. Old ones are fetched again
    /// before use, so that a key which the issuer has withdrawn is not accepted even once.
    pub(crate) async fn current(self: &Arc<Self>) -> (Option<Arc<[Key]>>, bool) {
        let (fetching, is_down) = {
            let mut cache = self.cache();
            if let Some((keys, fetched)) = &cache.keys
                && fetched.elapsed() < self.refresh
            {
                return (Some(keys.clone()), false);
            }
            let has_just_tried = cache.last_attempt.is_some_and(|at| at.elapsed() < self.refresh);
            let is_down = cache.is_failing && has_just_tried && cache.keys.is_some();
            let cooldown = if cache.is_failing { self.cooldown } else { Duration::ZERO };
            (self.start_fetch(&mut cache, cooldown), is_down)
        };
        let keys = self.keys_after(fetching);
        let keys = match is_down {
            true => timeout(OUTAGE_WAIT, keys).await.unwrap_or_else(|_| self.last_keys()),
            false => keys.await,
        };
        (keys, true)
    }

    /// Fetches the keys again, if the cooldown allows it. Concurrent callers share one fetch.
    pub(crate) async fn fresh(self: &Arc<Self>) -> Option<Arc<[Key]>> {
        let fetching = self.start_fetch(&mut self.cache(), self.cooldown);
        self.keys_after(fetching).await
    }

    async fn keys_after(&self, fetching: Option<watch::Receiver<()>>) -> Option<Arc<[Key]>> {
        if let Some(mut fetching) = fetching {
            let _ = fetching.changed().await;
        }
        self.last_keys()
    }

    fn last_keys(&self) -> Option<Arc<[Key]>> {
        Some(self.cache().keys.as_ref()?.0.clone())
    }

    fn start_fetch(
        self: &Arc<Self>,
        cache: &mut Cache,
        cooldown: Duration,
    ) -> Option<watch::Receiver<()>> {
        if cache.fetching.is_none() && cache.last_attempt.is_none_or(|at| at.elapsed() >= cooldown)
        {
            let (done, fetching) = watch::channel(());
            cache.fetching = Some(fetching);
            let this = self.clone();
            // A task of its own, so that a client which hangs up does not cancel it for the others.
            tokio::spawn(async move {
                let fetched = this.fetch().await;
                let mut cache = this.cache();
                cache.is_failing = fetched.is_err();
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
    if bypasses_proxy(url) {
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
    parse_json(body).map_err(|why| format!("{} cannot be read as JSON: {why}", url.path()))
}
