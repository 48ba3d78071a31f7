//! Requests to `/v1/runs`, and trying them again while a gateway restarts.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use jangate_protocol::runs::{Run, RunStatus};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::args::GatewayFlags;
use crate::local;
use crate::output::note;

/// Longer than a poll, a cancellation, and the time between a stream's keep-alives.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(90);
const POLL_TIME: &str = "30s";
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_OUTAGE: Duration = Duration::from_secs(120);

pub(super) enum Failure {
    /// The gateway is away or busy.
    Passing(anyhow::Error),
    /// A new token may help.
    Token(anyhow::Error),
    Final(anyhow::Error),
}

impl From<Failure> for anyhow::Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Passing(error) | Failure::Token(error) | Failure::Final(error)) = failure;
        error
    }
}

pub(super) struct Api {
    client: Client,
    /// That of `/v1/runs`.
    url: Url,
    token: String,
    /// The one that the address names, as in `?profile=NAME`.
    pub(super) profile: Option<String>,
    flags: GatewayFlags,
    /// Until then a failure is reported at once, since the address may simply be wrong.
    has_answered: bool,
}

impl Api {
    pub(super) fn new(flags: GatewayFlags) -> anyhow::Result<Self> {
        let (address, token) = flags.clone().destination()?;
        let (url, profile) = local::route(address, "/v1/runs")?;
        let client = local::http_client(&url, SILENCE_TIMEOUT)?;
        Ok(Self { client, url, token, profile, flags, has_answered: false })
    }

    /// `route` is what follows `/v1/runs`.
    pub(super) fn request(
        &self,
        method: Method,
        route: &str,
        query: &[(&str, String)],
    ) -> RequestBuilder {
        let mut url = self.url.clone();
        url.set_path(&format!("{}{route}", self.url.path()));
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        self.client.request(method, url).bearer_auth(self.token.trim())
    }

    pub(super) fn posting(&self, route: &str, body: &Value) -> RequestBuilder {
        let request = self.request(Method::POST, route, &[]);
        request.header("content-type", "application/json").body(body.to_string())
    }

    pub(super) fn send(&mut self, request: RequestBuilder) -> Result<Response, Failure> {
        let response = request.send().map_err(|error| {
            if error.is_builder() {
                return Failure::Final(anyhow!("the token has characters that no token has"));
            }
            let origin = self.url.origin().ascii_serialization();
            let why = anyhow!(error).root_cause().to_string();
            Failure::Passing(anyhow!("no gateway answers at {origin}: {why}"))
        })?;
        let status = response.status();
        if status.is_success() {
            self.has_answered = true;
            return Ok(response);
        }
        let problem: Value = read_json(response).unwrap_or_default();
        let error = anyhow!("HTTP {status}: {}", problem["detail"].as_str().unwrap_or_default());
        Err(match status.as_u16() {
            429 | 502..=504 => Failure::Passing(error),
            _ if status == StatusCode::UNAUTHORIZED => Failure::Token(error),
            _ => Failure::Final(error),
        })
    }

    pub(super) fn call<T: DeserializeOwned>(
        &mut self,
        request: RequestBuilder,
    ) -> Result<T, Failure> {
        read_json(self.send(request)?)
    }

    /// With `wait`, once it is neither queued nor running.
    pub(super) fn run(&mut self, id: &str, wait: bool) -> anyhow::Result<Run> {
        let mut outage = Outage::default();
        loop {
            // The first request does not wait, so that a cut poll is known not to be a wrong address.
            let poll = (wait && self.has_answered).then(|| ("wait", POLL_TIME.into()));
            let query = Vec::from_iter(poll);
            match self.call::<Run>(self.request(Method::GET, &format!("/{id}"), &query)) {
                Ok(run) if wait && matches!(run.status, RunStatus::Queued | RunStatus::Running) => {
                    outage = Outage::default();
                    // A gateway that is stopping answers each poll at once.
                    std::thread::sleep(FIRST_PAUSE);
                }
                Ok(run) => return Ok(run),
                Err(failure) => self.outlast(failure, &mut outage)?,
            }
        }
    }

    /// Returns when it is time to try again, or fails if that is of no use.
    pub(super) fn outlast(&mut self, failure: Failure, outage: &mut Outage) -> anyhow::Result<()> {
        match failure {
            Failure::Token(_) if self.flags.token.is_none() && !outage.has_signed => {
                outage.has_signed = true;
                self.token = self.flags.clone().destination()?.1;
                Ok(())
            }
            Failure::Passing(error) if self.has_answered => {
                let since = *outage.since.get_or_insert_with(|| {
                    note(&format!("{error}; trying again"));
                    Instant::now()
                });
                if since.elapsed() > LONGEST_OUTAGE {
                    return Err(error).context("gave up; the run itself is not stopped");
                }
                std::thread::sleep(since.elapsed().clamp(FIRST_PAUSE, LONGEST_PAUSE));
                Ok(())
            }
            failure => Err(failure.into()),
        }
    }
}

/// The failures since the last success.
#[derive(Default)]
pub(super) struct Outage {
    since: Option<Instant>,
    has_signed: bool,
}

fn read_json<T: DeserializeOwned>(response: Response) -> Result<T, Failure> {
    let body = response.bytes().context("the reply was cut off").map_err(Failure::Passing)?;
    serde_json::from_slice(&body).context("the reply is not a gateway's").map_err(Failure::Final)
}
