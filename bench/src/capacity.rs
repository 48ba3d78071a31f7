//! How many leases a node holds, how many it admits at once, and what large frames leave behind.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::provider::Provider;
use crate::streams::in_sessions;
use crate::target::{Gateway, HIGH_LIMITS, synthetic_child};
use crate::workloads::{time_answer, time_event};
use crate::{Plan, at_once, milliseconds_since, process, table_head, verdict};

const LEASE_GOAL_MB: f64 = 3.0;
/// A few pages, against the 16 MiB that a kept buffer would be.
const LEFT_BEHIND_GOAL_KIB: f64 = 16.0;
/// The gateway hands freed memory back to the system once it has been quiet for a moment.
pub(crate) const SETTLING_TIME: Duration = Duration::from_secs(3);

pub(crate) fn measure(plan: &Plan) -> Result<bool> {
    let (leases, burst, senders) = plan.size((2000, 200, 20), (10, 5, 1));
    let config = Provider::start(1)?.config() + HIGH_LIMITS + "pool.max = 2100";
    let gateway = Gateway::start(plan, &config, &[])?;

    let start_line = Barrier::new(burst);
    let admitted = at_once(0..burst, |_| {
        start_line.wait();
        let started = Instant::now();
        Ok(in_sessions(&gateway, 1).ok().map(|client| (client, milliseconds_since(started))))
    })?;
    let (clients, waits): (Vec<_>, Vec<f64>) = admitted.into_iter().flatten().unzip();
    let refused = burst - clients.len();
    let mut clients: Vec<_> = clients.into_iter().flatten().collect();
    clients.extend(in_sessions(&gateway, leases - clients.len())?);
    for (peer, session) in &mut clients {
        peer.take_turn(session, "Hello.")?;
    }
    let megabytes = gateway.with_children(process::whole_kib)? * 1024.0 / 1e6 / leases as f64;
    drop((clients, gateway));
    let left_behind = left_by_large_frames(plan, senders)?;

    table_head("Capacity", &["", "Measured"]);
    println!(
        "| Memory of each of {leases} leases after a turn, child included | {megabytes:.2} MB |"
    );
    println!("| Refused of {burst} connections at once | {refused} |");
    println!(
        "| The longest of their waits for a session | {:.0} ms |",
        waits.into_iter().fold(0.0, f64::max)
    );
    println!(
        "| Left in the gateway by a 16 MiB frame each way | {left_behind:.1} KiB a connection |"
    );
    let is_met = megabytes <= LEASE_GOAL_MB && refused == 0 && left_behind <= LEFT_BEHIND_GOAL_KIB;
    Ok(verdict(
        &format!("at most {LEASE_GOAL_MB} MB, none refused, and {LEFT_BEHIND_GOAL_KIB} KiB left"),
        is_met,
    ))
}

fn left_by_large_frames(plan: &Plan, connections: usize) -> Result<f64> {
    let gateway = Gateway::start(plan, HIGH_LIMITS, &synthetic_child(0)?)?;
    let mut clients = in_sessions(&gateway, connections)?;
    let mut memory_after = |bytes: usize| {
        for (peer, _) in &mut clients {
            time_answer(peer, bytes - 200)?;
            time_event(peer, bytes)?;
        }
        std::thread::sleep(plan.size(SETTLING_TIME, Duration::ZERO));
        process::private_kib(gateway.pid())
    };
    let idle = memory_after(64 * 1024)?;
    Ok((memory_after(16 << 20)? - idle) / connections as f64)
}
