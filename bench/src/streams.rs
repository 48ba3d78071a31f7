//! From a provider to the client, through the embedded runtime and the gateway, beside no gateway at all.

use anyhow::Result;
use serde_json::Value;

use crate::peer::Peer;
use crate::provider::Provider;
use crate::runs::SETTLE;
use crate::target::{Gateway, HIGH_LIMITS};
use crate::{Plan, listen, median, medians, process, table_head, verdict};

const ADDED_GOAL_MS: f64 = 1.0;

pub(crate) fn in_sessions(gateway: &Gateway, count: usize) -> Result<Vec<(Peer, Value)>> {
    let start = |_| {
        let mut peer = gateway.connect()?;
        peer.start_session().map(|session| (peer, session))
    };
    (0..count).map(start).collect()
}

pub(crate) fn compare(plan: &Plan) -> Result<bool> {
    let (streams, tokens) = plan.size((200, 400), (4, 3));
    // Half the load too, which shows the delay apart from any wait for a core.
    Ok(compare_at(plan, streams / 2, tokens)? & compare_at(plan, streams, tokens)?)
}

/// The median, p99 and first token's delay in ms, and the CPU of the gateway and its children in µs a token.
pub(crate) fn through_gateway(
    plan: &Plan,
    provider: &Provider,
    streams: usize,
    tokens: u32,
) -> Result<([f64; 3], f64)> {
    let gateway = Gateway::start(plan, &(provider.config() + HIGH_LIMITS), &[])?;
    take_turns(&gateway, &mut in_sessions(&gateway, streams)?, tokens)
}

/// The same figures, for one turn of each client.
pub(crate) fn take_turns(
    gateway: &Gateway,
    clients: &mut [(Peer, Value)],
    tokens: u32,
) -> Result<([f64; 3], f64)> {
    let cpu_seconds = || gateway.with_children(|pid| Ok(process::cpu_seconds(pid)));
    let before = cpu_seconds()?;
    let delays = listen::through_gateway(clients, tokens)?;
    // Usage is stored after a reply, and that work counts too.
    std::thread::sleep(SETTLE);
    Ok((delays, (cpu_seconds()? - before) * 1e6 / f64::from(tokens) / clients.len() as f64))
}

fn compare_at(plan: &Plan, streams: usize, tokens: u32) -> Result<bool> {
    let provider = Provider::start(tokens)?;
    let (mut direct, mut through, mut cpu) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..plan.runs {
        direct.push(listen::directly(&provider, streams, tokens)?);
        let (delays, cpu_per_token) = through_gateway(plan, &provider, streams, tokens)?;
        through.push(delays);
        cpu.push(cpu_per_token);
    }
    let (direct, through) = (medians(&direct), medians(&through));
    table_head(
        &format!("End to end: {streams} streams of {tokens} tokens, in ms"),
        &["", "Median token", "p99 token", "First token"],
    );
    for (name, [token, p99, first]) in
        [("The provider alone", direct), ("Through jangate", through)]
    {
        println!("| {name} | {token:.2} | {p99:.2} | {first:.2} |");
    }
    println!("\nCPU of the gateway and its children: {:.0} µs a token", median(cpu));
    let is_met = through[0] - direct[0] <= ADDED_GOAL_MS && through[2] <= 2.0 * direct[2] + 2.0;
    Ok(verdict(
        &format!("at most {ADDED_GOAL_MS} ms more for a token, and twice plus 2 ms for the first"),
        is_met,
    ))
}
