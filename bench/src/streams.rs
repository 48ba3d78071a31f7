//! From a provider to the client, through the embedded runtime and the gateway, beside no gateway at all.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use crate::peer::Peer;
use crate::provider::{Heard, Provider, ask_through};
use crate::target::{Gateway, HIGH_LIMITS};
use crate::{Plan, at_once, median, medians, percentile, process, table_head, verdict};

const ADDED_GOAL_MS: f64 = 1.0;
/// So that the streams start over a second, and their tokens do not come in step.
const STAGGER: Duration = Duration::from_micros(5100);

pub(crate) fn in_sessions(gateway: &Gateway, count: usize) -> Result<Vec<(Peer, Value)>> {
    let start = |_| {
        let mut peer = gateway.connect()?;
        peer.start_session().map(|session| (peer, session))
    };
    (0..count).map(start).collect()
}

/// The median token's delay, the 99th percentile's, and the median time to first token.
pub(crate) fn listen<T: Send>(
    clients: impl IntoIterator<Item = T>,
    ask: impl Fn(T) -> Result<Heard> + Sync,
) -> Result<[f64; 3]> {
    let heard = at_once(clients.into_iter().zip(1..), |(client, index)| {
        std::thread::sleep(STAGGER * index);
        ask(client)
    })?;
    let mut delays: Vec<f64> = heard.iter().flat_map(|it| &it.delays).copied().collect();
    Ok([
        percentile(&mut delays, 50),
        percentile(&mut delays, 99),
        median(heard.iter().map(|it| it.first_token).collect()),
    ])
}

pub(crate) fn compare(plan: &Plan) -> Result<bool> {
    let (streams, tokens) = plan.size((200, 150), (4, 3));
    let provider = Provider::start(tokens)?;
    let (mut direct, mut through, mut cpu) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..plan.runs {
        direct.push(listen(0..streams, |_| provider.ask_directly())?);
        let gateway = Gateway::start(plan, &(provider.config() + HIGH_LIMITS), &[])?;
        let mut clients = in_sessions(&gateway, streams)?;
        let cpu_seconds = || gateway.with_children(|pid| Ok(process::cpu_seconds(pid)));
        let before = cpu_seconds()?;
        through.push(listen(&mut clients, |(peer, session)| ask_through(peer, session))?);
        cpu.push((cpu_seconds()? - before) * 1e6 / f64::from(tokens) / streams as f64);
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
