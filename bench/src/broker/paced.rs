//! What the broker's hop adds to paced streams, from the provider to a client's socket.

use anyhow::{Context, Result};
use jangate_harness::Usage;

use super::user::{USERS, User, start_gateway};
use crate::provider::{INPUT_TOKENS, Provider};
use crate::runs::{Goal, column, interleaved, optional_row};
use crate::{Plan, streams, table_head};

const ROWS: [(&str, Goal); 2] = [
    ("CPU of the gateway and its children, µs a token", Goal::AtMost(1.4)),
    ("The median token's delay, ms", Goal::None),
];

/// Streams, and the tokens of each.
fn size(plan: &Plan) -> (usize, u32) {
    plan.size((200, 400), (USERS, 10))
}

/// As in [`ROWS`], on a fresh gateway.
fn measure(plan: &Plan, provider: &Provider, has_prices: bool) -> Result<[f64; 2]> {
    let (streams, tokens) = size(plan);
    let gateway = start_gateway(plan, &provider.config(), has_prices)?;
    let (users, mut clients) = (User::all(&gateway), Vec::new());
    for user in users.iter().cycle().take(streams) {
        let mut peer = user.connect(&gateway)?;
        let session = peer.start_session()?;
        clients.push((peer, session));
    }
    let ([delay, ..], cpu) = streams::take_turns(&gateway, &mut clients, tokens)?;
    let each = (streams / USERS) as u64;
    let used = Usage { input: each * INPUT_TOKENS, output: each * u64::from(tokens) };
    users.iter().try_for_each(|user| user.check_charge(&gateway, used, has_prices))?;
    Ok([cpu, delay])
}

pub(super) fn compare(plan: &Plan) -> Result<bool> {
    let (streams, tokens) = size(plan);
    let (provider, mut builds) = (Provider::start_in_full(tokens)?, vec![(plan.clone(), true)]);
    builds.extend(plan.baseline.clone().map(|jangate| (Plan { jangate, ..plan.clone() }, false)));
    let figures = interleaved(plan.runs, &builds, |(plan, has_prices)| {
        measure(plan, &provider, *has_prices).with_context(|| plan.jangate.display().to_string())
    })?;
    table_head(
        &format!("\n{streams} paced streams of {tokens} tokens, end to end"),
        &["", "Baseline", "jangate", "Ratio", "Goal"],
    );
    let mut are_met = true;
    for (index, (name, goal)) in ROWS.into_iter().enumerate() {
        let other = figures.get(1).map(|rounds| column(rounds, index));
        are_met &= optional_row(name, other, &column(&figures[0], index), goal);
    }
    Ok(are_met)
}
