//! Asking the gateway's broker how the agent's requests to models have fared in this turn.

use std::time::Duration;

use jangate_protocol::broker::{TURN_PATH, TurnReport};
use jangate_protocol::rpc::FailureKind;
use reqwest::{Client, Method};

use super::session::BridgedSession;
use crate::agent::Failure;
use crate::provider::{ErrorKind, Model, ProviderError};

const TIMEOUT: Duration = Duration::from_secs(2);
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
    pub(super) async fn begin_at_broker(&self, max_requests: u32) {
        self.ask_broker(Method::POST, &format!("?{max_requests}")).await;
    }

    /// It is empty without a gateway, or once the lease has ended.
    pub(super) async fn brokers_report(&self) -> TurnReport {
        self.ask_broker(Method::GET, "").await.unwrap_or_default()
    }

    async fn ask_broker(&self, method: Method, query: &str) -> Option<TurnReport> {
        let url = format!("http://{}{TURN_PATH}{query}", self.acp.broker?);
        let new_client =
            || Client::builder().no_proxy().tls_certs_only([]).timeout(TIMEOUT).build().ok();
        let request = self.shared.http.get_or_init(new_client).as_ref()?.request(method, url);
        let response = request
            .bearer_auth(self.tools.settings.proxy.as_ref()?.credential.expose())
            .send()
            .await;
        serde_json::from_slice(&response.ok()?.bytes().await.ok()?).ok()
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
