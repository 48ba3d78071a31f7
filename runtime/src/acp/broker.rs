//! Asking the gateway's broker how the agent's requests to models have fared in this turn.

use std::time::Duration;

use jangate_protocol::broker::{TURN_PATH, TurnReport};
use jangate_protocol::rpc::FailureKind;
use reqwest::{Client, Method};

use super::Fault;
use super::session::BridgedSession;
use crate::agent::Failure;
use crate::provider::{ErrorKind, Model, ProviderError};

const TIMEOUT: Duration = Duration::from_secs(4);
/// Some agents would retry for ever, even with no credit left.
const TRIES: u32 = 3;
const TRIES_IF_TRANSIENT: u32 = 6;

/// The last request's failure, and how many in a row end the turn.
pub(super) struct Setback {
    pub(super) failure: Failure,
    pub(super) tries: u32,
    pub(super) max_tries: u32,
}

impl BridgedSession {
    /// With `max_requests` 0 there is no limit.
    pub(super) async fn begin_at_broker(&self, max_requests: u32) -> Result<(), Fault> {
        self.ask_broker(Method::POST, &format!("?{max_requests}")).await.map(drop)
    }

    /// It is empty without a gateway, and an error once the lease has ended.
    pub(super) async fn brokers_report(&self) -> Result<TurnReport, Fault> {
        self.ask_broker(Method::GET, "").await
    }

    async fn ask_broker(&self, method: Method, query: &str) -> Result<TurnReport, Fault> {
        let Some((address, access)) = self.acp.broker.zip(self.tools.settings.proxy.as_ref())
        else {
            return Ok(TurnReport::default());
        };
        // The broker does not keep such a connection for long, so none is used twice.
        let builder = || Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
        let client = self.shared.http.get_or_init(|| builder().timeout(TIMEOUT).build().ok());
        let asked = async {
            let request =
                client.as_ref()?.request(method, format!("http://{address}{TURN_PATH}{query}"));
            let response = request.bearer_auth(access.credential.expose()).send().await;
            serde_json::from_slice(&response.ok()?.bytes().await.ok()?).ok()
        };
        asked.await.ok_or(Fault::NoBroker)
    }

    pub(super) fn setback(&self, report: &TurnReport, max_requests: u32) -> Option<Setback> {
        if report.is_over_limit {
            let why = format!(
                "the turn has made {max_requests} requests to the model, which is its limit"
            );
            return Some(Setback {
                failure: Failure::new(FailureKind::MaxSteps, why),
                tries: 1,
                max_tries: 1,
            });
        }
        let model = Model::find(&self.providers, &self.model).ok()?;
        let error = ProviderError::of_agents_request(report.failure.as_ref()?, &model);
        let max_tries = match error.kind {
            ErrorKind::BudgetSpent => 1,
            kind if kind.is_transient() || kind.is_crash() => TRIES_IF_TRANSIENT,
            _ => TRIES,
        };
        Some(Setback { failure: error.into(), tries: report.failures, max_tries })
    }
}
