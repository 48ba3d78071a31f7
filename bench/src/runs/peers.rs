//! LangGraph's server and LiteLLM's proxy. Both call out by default, so they run only where loopback
//! is the whole network.

use std::env;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use jangate_harness::free_localhost_address;
use serde_json::json;
use tempfile::TempDir;

use super::model::Model;
use crate::api::{Api, accepted};
use crate::block_on;
use crate::process::{Running, wait_until};

const KEY: &str = "sk-bench-0123456789abcdef0123456789abcdef";

/// Killed when dropped.
pub(crate) struct PeerServer {
    process: Running,
    pub(crate) api: Api,
    _home: TempDir,
}

/// Where `bench/build --peers` has put it.
fn program(name: &str) -> Result<PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let cache = variable("JANGATE_TEST_CACHE").or_else(|| {
        let all = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        Some(all?.join("jangate-tests"))
    });
    let path = cache.unwrap_or_default().join("peers").join(name).join("bin").join(name);
    ensure!(path.exists(), "{name} is missing: run `bench/build --peers`, or pass --without-peers");
    Ok(path)
}

fn has_only_loopback() -> Result<bool> {
    let links = Command::new("ip").args(["-brief", "link", "show", "up"]).output();
    let links = String::from_utf8(links.context("cannot run ip; install iproute2")?.stdout)?;
    Ok(links.lines().map(|link| link.split(' ').next()).eq([Some("lo")]))
}

/// Checks that these peers are installed. Then, if there is any network but loopback, it starts this
/// program afresh in a namespace that has none, and does not return.
pub(crate) fn prepare(peers: &[&str]) -> Result<()> {
    const IS_INSIDE: &str = "JANGATE_BENCH_IN_NAMESPACE";
    peers.iter().try_for_each(|name| program(name).map(drop))?;
    if has_only_loopback()? {
        return Ok(());
    }
    ensure!(env::var_os(IS_INSIDE).is_none(), "a new network namespace has more than loopback");
    let mut command = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        // Postgres refuses to run as root, so only the right to bring loopback up is taken.
        command.args(["--map-current-user", "--keep-caps"]);
    }
    let script = r#"ip link set lo up && exec setpriv --inh-caps=-all "$0" "$@""#;
    command.args(["--net", "sh", "-c", script]);
    command.arg(env::current_exe()?).args(env::args_os().skip(1)).env(IS_INSIDE, "1");
    Err(command.exec()).context("cannot run unshare")
}

impl PeerServer {
    pub(super) fn langgraph(model: &Model) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let config = json!({"dependencies": ["."], "graphs": {"agent": "./graph.py:graph"}});
        fs::write(home.path().join("langgraph.json"), config.to_string())?;
        fs::write(home.path().join("graph.py"), include_str!("../../peers/langgraph/graph.py"))?;
        // Each of these turns off work that only a developer needs.
        let args = ["dev", "--no-browser", "--no-reload", "--allow-blocking"];
        let env = [
            ("LANGGRAPH_CLI_NO_ANALYTICS", "1"),
            ("LANGSMITH_TRACING", "false"),
            ("LOG_LEVEL", "ERROR"),
            ("N_JOBS_PER_WORKER", "10"),
            ("OPENAI_API_KEY", KEY),
            ("OPENAI_BASE_URL", &format!("http://{}", model.address())),
        ];
        Self::start("langgraph", home, &args, &env, "/ok")
    }

    pub(crate) fn litellm(model: &Model) -> Result<Self> {
        let (home, url) = (tempfile::tempdir()?, format!("http://{}", model.address()));
        let params = json!({"model": "openai/m", "api_base": url, "api_key": KEY});
        let config = json!({"model_list": [{"model_name": "m", "litellm_params": params}]});
        fs::write(home.path().join("config.yaml"), config.to_string())?;
        let env = [
            ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
            ("LITELLM_LOG", "ERROR"),
            ("LITELLM_MASTER_KEY", KEY),
            ("LITELLM_MODE", "PRODUCTION"),
        ];
        Self::start("litellm", home, &["--config", "config.yaml"], &env, "/health/liveliness")
    }

    /// Returns once `ready_route` answers.
    fn start(
        name: &str,
        home: TempDir,
        args: &[&str],
        env: &[(&str, &str)],
        ready_route: &str,
    ) -> Result<Self> {
        ensure!(has_only_loopback()?, "{name} may run only where there is nothing but loopback");
        let (address, log): (SocketAddr, _) = (free_localhost_address(), home.path().join("log"));
        let mut command = jangate_harness::isolated(program(name)?, home.path()).into_std();
        command.args(args).args(["--host", "127.0.0.1", "--port", &address.port().to_string()]);
        command.envs(env.iter().copied()).stdout(Stdio::null()).stderr(File::create(&log)?);
        let (mut process, api) = (Running(command.spawn()?), Api::new(address, KEY)?);
        wait_until(name, || {
            ensure!(process.0.try_wait()?.is_none(), "{name} ended: {}", fs::read_to_string(&log)?);
            Ok(block_on(async { accepted(api.get(ready_route)).await }).is_ok())
        })?;
        Ok(Self { process, api, _home: home })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.0.id()
    }
}
