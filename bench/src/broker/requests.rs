//! The CPU and the delay of a streamed request, beside LiteLLM's proxy.

use std::cell::Cell;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jangate_harness::{Provider, Usage};

use super::user::{USERS, User, leases, start_gateway};
use crate::api::Api;
use crate::process::tree_cpu_seconds;
use crate::provider::INPUT_TOKENS;
use crate::runs::model::Model;
use crate::runs::peers::PeerServer;
use crate::runs::turns::{AT_ONCE, SHORT, complete_chat, long_turn};
use crate::runs::{Goal, SETTLE, column, interleaved, keep_going, optional_row};
use crate::{Plan, block_on, median, table_head};

/// In ms: the CPU of a short and of a long request, the time added to the first byte, and that
/// byte's time from the provider alone.
type Figures = [f64; 4];
type Proxy = fn(&Plan, &Model) -> Result<Figures>;

/// One credential, with the sum of what the provider has reported for it.
struct Caller {
    api: Api,
    used: Cell<Usage>,
}

impl Caller {
    fn new(api: Api) -> Self {
        Self { api, used: Cell::new(Usage { input: 0, output: 0 }) }
    }

    /// Checks the reply's text, and returns the ms to its first byte.
    async fn ask(&self, tokens: usize) -> Result<f64> {
        let first_byte = complete_chat(&self.api, tokens).await?;
        let Usage { input, output } = self.used.get();
        self.used.set(Usage { input: input + INPUT_TOKENS, output: output + tokens as u64 });
        Ok(first_byte)
    }
}

fn broker(plan: &Plan, model: &Model) -> Result<Figures> {
    let gateway = start_gateway(plan, &model.config(), true)?;
    let users = User::all(&gateway);
    let leases = leases(&gateway, &users)?;
    let callers: Vec<_> = leases.iter().map(|(_, api)| Caller::new(api.clone())).collect();
    let figures = measure(plan, model, &callers, gateway.pid())?;
    for (user, caller) in users.iter().zip(callers) {
        user.check_charge(&gateway, caller.used.get(), true)?;
    }
    Ok(figures)
}

fn litellm(plan: &Plan, model: &Model) -> Result<Figures> {
    let server = PeerServer::litellm(model)?;
    measure(plan, model, &[Caller::new(server.api.clone())], server.pid())
}

/// The callers take turns.
fn measure(plan: &Plan, model: &Model, callers: &[Caller], pid: u32) -> Result<Figures> {
    let asked = Cell::new(0);
    let next_caller = || &callers[asked.replace(asked.get() + 1) % callers.len()];
    let cpu_of_request = |seconds, tokens| -> Result<f64> {
        let time = Duration::from_secs(plan.size(seconds, 0));
        let before = tree_cpu_seconds(pid);
        let done = keep_going(AT_ONCE, time, async || next_caller().ask(tokens).await.map(drop))?;
        // Usage is stored after the reply, and that work counts too.
        sleep(SETTLE);
        Ok((tree_cpu_seconds(pid) - before) * 1e3 / done)
    };
    // The first requests load code, and open connections.
    let provider = Caller::new(Api::new(model.address(), Provider::KEY)?);
    block_on(provider.ask(SHORT))?;
    cpu_of_request(1, SHORT)?;

    let lone_request = |caller: &Caller| {
        let first_byte = block_on(caller.ask(SHORT));
        sleep(SETTLE);
        first_byte
    };
    let (mut direct, mut added) = (Vec::new(), Vec::new());
    for _ in 0..plan.size(40, 3) {
        let alone = lone_request(&provider)?;
        added.push(lone_request(next_caller())? - alone);
        direct.push(alone);
    }
    let [short, long] = [cpu_of_request(4, SHORT)?, cpu_of_request(4, long_turn(plan))?];
    let figures = [short, long, median(added), median(direct)];
    // A ratio of zero or less would meet any goal.
    let is_sound = plan.is_quick || figures.iter().all(|it| *it > 0.0);
    ensure!(is_sound, "the machine is too busy to measure on: {figures:?}");
    Ok(figures)
}

pub(super) fn compare(plan: &Plan) -> Result<bool> {
    let (model, mut proxies) = (Model::start(), vec![("jangate", broker as Proxy)]);
    proxies.extend(plan.has_peers.then_some(("LiteLLM", litellm as Proxy)));
    let figures =
        interleaved(plan.runs, &proxies, |(name, proxy)| proxy(plan, &model).context(*name))?;
    table_head(
        &format!(
            "The broker: streamed requests of {USERS} users; median of {} interleaved rounds",
            plan.runs
        ),
        &["In ms", "LiteLLM", "jangate", "Ratio", "Goal"],
    );
    let rows = [
        (format!("CPU, {SHORT} tokens"), Goal::AtMostOneIn(30.0)),
        (format!("CPU, {} tokens", long_turn(plan)), Goal::AtMostOneIn(300.0)),
        ("Added to the first byte".into(), Goal::AtMostOneIn(20.0)),
        ("The first byte from the provider alone".into(), Goal::None),
    ];
    let mut are_met = true;
    for (index, (name, goal)) in rows.into_iter().enumerate() {
        let other = figures.get(1).map(|rounds| column(rounds, index));
        are_met &= optional_row(&name, other, &column(&figures[0], index), goal);
    }
    Ok(are_met)
}
