//! Kills the gateway and its children at seeded moments, under many runs, and checks that nothing is
//! lost or repeated.
//!
//! [`run`] has one node, and [`failover`] a cluster. The rest takes any number, and sends each request to any.

mod checks;
mod evidence;
pub(crate) mod failover;
mod faults;
mod model;
mod nodes;
mod report;
mod script;
mod tool_host;
mod users;
mod viewer;
mod world;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use jangate_harness::{Gateway, Home, Postgres, Provider, Setup, free_address, until_it_says};
use serde_json::json;
use tokio::task::JoinSet;

use self::faults::{Dealer, Fault};
use self::nodes::{Life, Node};
use self::world::{User, World};
use crate::api::{Api, json_of};
use crate::target::HIGH_LIMITS;
use crate::{Plan, block_on};

const USERS: usize = 3;
const PARK_AFTER: Duration = Duration::from_millis(150);
/// With fewer faults than this, the rarest cases may not come up.
const SHORT: usize = 300;
/// How long a silence an impatient client bears. Most pauses are longer.
const CLIENT_TIMEOUT: Duration = Duration::from_millis(400);
/// For each patient one.
const IMPATIENT_CLIENTS: usize = 2;

struct Trial<'a> {
    name: &'static str,
    /// Each is one node, with a fixed address.
    setups: Vec<Setup>,
    /// Only a cluster has one.
    postgres: Option<&'a Postgres>,
    kinds: &'a [Fault],
    faults: usize,
}

pub(crate) fn run(plan: &Plan) -> Result<bool> {
    in_kept_folder(plan, async |folder: &Path| {
        let provider = Provider::start().await;
        let trial = Trial {
            name: "Crashes",
            setups: vec![node_setup(plan, &provider, folder)],
            postgres: None,
            kinds: &[Fault::KillGateway, Fault::KillChild],
            faults: plan.kills.unwrap_or(plan.size(1000, 40)),
        };
        prove(plan, provider, trial).await
    })
}

/// Gives a proof a new folder, which is kept if the proof fails.
fn in_kept_folder(plan: &Plan, proof: impl AsyncFnOnce(&Path) -> Result<()>) -> Result<bool> {
    let folder = tempfile::tempdir()?;
    let outcome = block_on(proof(folder.path()));
    outcome.map(|()| true).with_context(|| {
        let folder = folder.keep();
        format!("with --seed {}; the data and log are kept in {}", plan.seed, folder.display())
    })
}

fn node_setup(plan: &Plan, provider: &Provider, home: &Path) -> Setup {
    let log = std::env::var("RUST_LOG").unwrap_or_else(|_| "info".into());
    let mut setup = Setup::of(&plan.jangate).listen(free_address()).env("RUST_LOG", &log);
    setup.home = Home::Given(home.into());
    setup.config(HIGH_LIMITS).provider(provider).config(&format!(
        "[pool]
        warm = 2
        [runs]
        park_after = '{}ms'
        [profiles.default]
        models = ['demo/echo']
        builtins = true
        subagents = false
        toolsets = ['bench']",
        PARK_AFTER.as_millis()
    ))
}

async fn prove(plan: &Plan, provider: Provider, trial: Trial<'_>) -> Result<()> {
    let (started, workers) = (Instant::now(), plan.size(12, 6));
    let (world, addresses, mut services) = prepare(plan, &trial).await?;
    services.spawn(model::serve(world.clone(), provider));
    let start = |(node, setup): (usize, &Setup)| {
        Node::start(setup.clone(), addresses[node], Life { node, restarts: 0 })
    };
    let mut nodes = trial.setups.iter().enumerate().map(start).collect::<Result<Vec<_>>>()?;

    let faults = async {
        let dealer = Dealer { world: &world, postgres: trial.postgres, workers };
        let faults = dealer.deal(&mut nodes, trial.kinds, trial.faults).await;
        world.is_over.send_replace(true);
        faults
    };
    let threads = async { Ok(join_all((0..workers).map(|it| users::work(&world, it))).await) };
    let (faults, threads) = tokio::select! {
        outcome = async { tokio::try_join!(faults, threads) } => outcome?,
        Some(outcome) = services.join_next() => bail!("the model has stopped: {outcome:?}"),
    };
    nodes.iter_mut().try_for_each(Node::check_is_alive)?;
    let runs = evidence::gather(&world, threads.concat()).await?;
    for node in &mut nodes {
        node.kill().await?;
    }
    let (seed, seconds) = (plan.seed, started.elapsed().as_secs());
    let title = format!("{}: seed {seed}, {} runs, {seconds} s", trial.name, runs.len());
    report::judge(&title, &trial, &faults, &runs)
}

/// Starts each node once, to sign users in and find their folders. Also returns the nodes' addresses,
/// and the tool hosts' tasks.
async fn prepare(
    plan: &Plan,
    trial: &Trial<'_>,
) -> Result<(Arc<World>, Vec<SocketAddr>, JoinSet<Result<()>>)> {
    let mut gateways = Vec::new();
    for setup in &trial.setups {
        let quiet = setup.clone().env("RUST_LOG", "off");
        let gateway = Gateway::start(quiet).await.map_err(anyhow::Error::msg)?;
        until_it_says("readiness", async || gateway.get(gateway.url("/readyz")).await.0 == 200)
            .await;
        if let Some(postgres) = trial.postgres {
            let is_member = failover::is_member(postgres, gateway.address).await;
            ensure!(is_member, "a node is ready, and is not in the table of nodes");
        }
        gateways.push(gateway);
    }
    let addresses: Vec<_> = gateways.iter().map(|it| it.address).collect();
    let mut users = Vec::new();
    for user in 0..USERS {
        let token = gateways[0].token_for(&format!("user-{user}"), &["--ttl", "1d"]).await;
        let patient = addresses.iter().map(|it| Api::new(*it, &token));
        // Some clients leave a paused node for another, and some wait for what it says afterwards.
        let impatient = (addresses.iter().filter(|_| trial.postgres.is_some()))
            .flat_map(|it| [it; IMPATIENT_CLIENTS])
            .map(|it| Api::with_patience(*it, &token, CLIENT_TIMEOUT));
        let nodes = patient.chain(impatient).collect::<Result<Vec<_>>>()?;
        users.push(User { project: find_project(&nodes[0]).await?, nodes });
    }
    let world = Arc::new(World {
        has_paused: false.into(),
        seed: plan.seed,
        users,
        faults: 0.into(),
        paused: Default::default(),
        steps: Default::default(),
        host_calls: Default::default(),
        is_over: Default::default(),
    });
    let token = gateways[0].token_for("host", &["--ttl", "1d", "--scope", "tools:bench"]).await;
    let mut hosts = JoinSet::new();
    for gateway in &mut gateways {
        gateway.stop().await;
        hosts.spawn(tool_host::serve(world.clone(), gateway.address, token.clone()));
    }
    Ok((world, addresses, hosts))
}

async fn find_project(api: &Api) -> Result<PathBuf> {
    let input = r#"/call shell {"command": "pwd"}"#;
    let body = json!({"input": input, "model": "demo/echo", "approve": true, "stream": false});
    let run = json_of(api.post("/v1/runs", &body)).await?;
    let mut words = run["result"].as_str().unwrap_or_default().split_whitespace();
    let path = words.find(|it| it.starts_with('/'));
    Ok(path.with_context(|| format!("the shell did not name its folder: {run}"))?.into())
}
