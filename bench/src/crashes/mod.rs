//! Kills the gateway and its children at seeded moments, under many runs, and checks that nothing is
//! lost or repeated.
//!
//! Only [`run`] knows that there is one node. The rest takes any number, and sends each request to any.

mod checks;
mod evidence;
mod model;
mod nodes;
mod report;
mod script;
mod tool_host;
mod users;
mod viewer;
mod world;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::future::join_all;
use jangate_harness::{Gateway, Home, Provider, Setup, free_address};
use serde_json::json;
use tokio::task::JoinSet;

use self::nodes::{Fault, Node};
use self::world::{User, World};
use crate::api::{Api, json_of};
use crate::target::HIGH_LIMITS;
use crate::{Plan, block_on};

const USERS: usize = 3;
const PARK_AFTER: Duration = Duration::from_millis(150);
/// With fewer kills than this, the rarest cases may not come up.
const SHORT: usize = 300;

pub(crate) fn run(plan: &Plan) -> Result<bool> {
    let folder = tempfile::tempdir()?;
    let outcome = block_on(async {
        let provider = Provider::start().await;
        let setups = vec![node_setup(plan, &provider, folder.path())];
        prove(plan, provider, setups, &[Fault::KillGateway, Fault::KillChild]).await
    });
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

/// Each setup is one node, with a fixed address.
async fn prove(plan: &Plan, provider: Provider, setups: Vec<Setup>, kinds: &[Fault]) -> Result<()> {
    let (started, workers) = (Instant::now(), plan.size(12, 6));
    let count = plan.kills.unwrap_or(plan.size(1000, 40));
    let (world, mut services) = prepare(plan, &setups).await?;
    services.spawn(model::serve(world.clone(), provider));
    let mut nodes = setups.into_iter().map(Node::start).collect::<Result<Vec<_>>>()?;

    let faults = async {
        let faults = nodes::deal_faults(&world, &mut nodes, kinds, count, workers).await;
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
    let title = format!("Crashes: seed {seed}, {} runs, {seconds} s", runs.len());
    report::judge(&title, &faults, &runs, count < SHORT)
}

/// Starts each node once, to sign users in and find their folders. Also returns the tool hosts' tasks.
async fn prepare(plan: &Plan, setups: &[Setup]) -> Result<(Arc<World>, JoinSet<Result<()>>)> {
    let mut gateways = Vec::new();
    for setup in setups {
        let quiet = setup.clone().env("RUST_LOG", "off");
        gateways.push(Gateway::start(quiet).await.map_err(anyhow::Error::msg)?);
    }
    let mut users = Vec::new();
    for user in 0..USERS {
        let token = gateways[0].token_for(&format!("user-{user}"), &["--ttl", "1d"]).await;
        let nodes = gateways.iter().map(|it| Api::new(it.address, &token));
        let nodes = nodes.collect::<Result<Vec<_>>>()?;
        users.push(User { project: find_project(&nodes[0]).await?, nodes });
    }
    let world = Arc::new(World {
        seed: plan.seed,
        users,
        kills: 0.into(),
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
    Ok((world, hosts))
}

async fn find_project(api: &Api) -> Result<PathBuf> {
    let input = r#"/call shell {"command": "pwd"}"#;
    let body = json!({"input": input, "model": "demo/echo", "approve": true, "stream": false});
    let run = json_of(api.post("/v1/runs", &body)).await?;
    let mut words = run["result"].as_str().unwrap_or_default().split_whitespace();
    let path = words.find(|it| it.starts_with('/'));
    Ok(path.with_context(|| format!("the shell did not name its folder: {run}"))?.into())
}
