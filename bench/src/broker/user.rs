//! A gateway that prices each request, and its users, who can call the broker by hand.

use anyhow::{Context, Result, bail, ensure};
use jangate_harness::{Provider, Usage};

use crate::api::{Api, json_of};
use crate::peer::Peer;
use crate::runs::turns::CHAT_ROUTE;
use crate::target::{Gateway, HIGH_LIMITS};
use crate::{Plan, block_on, process};

pub(super) const USERS: usize = 4;
/// In dollars a million tokens.
const INPUT_PRICE: f64 = 0.75;
const OUTPUT_PRICE: f64 = 4.5;

/// `provider` is the config of `p/m`. Without `has_prices`, a build with no broker accepts it too.
pub(super) fn start_gateway(plan: &Plan, provider: &str, has_prices: bool) -> Result<Gateway> {
    // A user who calls the broker by hand does not read their socket, and so answers no ping.
    let mut config = format!(
        "{provider}{HIGH_LIMITS}
        providers.p.api_key = '{}'
        server.ping_interval = '10m'
        ",
        Provider::KEY
    );
    if has_prices {
        config += &format!(
            "models.'p/m'.price = {{ input = {INPUT_PRICE}, output = {OUTPUT_PRICE} }}
            limits.cost_per_day = 100000.0
            limits.cost_per_month = 1000000.0"
        );
    }
    Gateway::start_with(Gateway::setup_for_runs(plan, &config))
}

pub(super) struct User {
    name: String,
    token: String,
}

impl User {
    pub(super) fn all(gateway: &Gateway) -> [Self; USERS] {
        std::array::from_fn(|index| {
            let name = format!("user-{index}");
            Self { token: gateway.token_for(&name), name }
        })
    }

    pub(super) fn connect(&self, gateway: &Gateway) -> Result<Peer> {
        Peer::socket(gateway.address, "/v1/rpc", &self.token)
    }

    /// Fails unless today's usage is exactly what the provider reported.
    pub(super) fn check_charge(
        &self,
        gateway: &Gateway,
        Usage { input, output }: Usage,
        has_prices: bool,
    ) -> Result<()> {
        let api = Api::new(gateway.address, &self.token)?;
        let usage = block_on(json_of(api.get("/v1/me")))?["usage"].take();
        let cost = (input as f64 * INPUT_PRICE + output as f64 * OUTPUT_PRICE) / 1e6;
        let has_cost = usage["cost"].as_f64().is_some_and(|it| (it - cost).abs() < 1e-9);
        ensure!(
            usage["tokens"] == input + output && (has_cost || !has_prices),
            "{} used {input} tokens of input and {output} of output, but was charged {usage}",
            self.name
        );
        Ok(())
    }
}

/// A lease for each user, and the broker's `p` with its child's credential, which works while it is kept.
pub(super) fn leases(gateway: &Gateway, users: &[User]) -> Result<Vec<(Peer, Api)>> {
    let mut taken = Vec::new();
    let lease = |user: &User| {
        let mut lease = user.connect(gateway)?;
        lease.start_session()?;
        for child in process::children(gateway.pid()) {
            if !taken.contains(&child)
                && let Some(api) = broker_if_leased(gateway, child)?
            {
                taken.push(child);
                return Ok((lease, api));
            }
        }
        bail!("the broker takes the credential of no child of {}", user.name)
    };
    users.iter().map(lease).collect()
}

/// The broker refuses a spare's credential with 401, and otherwise a body that is not JSON with 400.
fn broker_if_leased(gateway: &Gateway, child: u32) -> Result<Option<Api>> {
    // A spare that is only just starting still has the gateway's arguments and home.
    if !std::fs::read_to_string(format!("/proc/{child}/cmdline"))?.contains("\0rpc") {
        return Ok(None);
    }
    let (url, credential) = gateway.broker_of(child, "p");
    ensure!(credential != Provider::KEY, "a child has the provider's key");
    let api = Api::at(url.strip_suffix("/v1").context("a child has no broker")?, &credential)?;
    let status = block_on(async { api.post_bytes(CHAT_ROUTE, "?".into()).send().await })?.status();
    ensure!(status == 400 || status == 401, "the broker answered a bad request with {status}");
    Ok((status == 400).then_some(api))
}
