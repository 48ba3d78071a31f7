//! What forwarding costs a stream.

use anyhow::Result;
use serde_json::json;

use super::{Backing, SLOW_HEARTBEAT};
use crate::runs::{Goal, interleaved, ratio_row};
use crate::target::{Gateway, HIGH_LIMITS, synthetic_child};
use crate::workloads::flood_rate;
use crate::{Plan, table_head};

fn start_pair(plan: &Plan, backing: &Backing) -> Result<Vec<Gateway>> {
    let child = synthetic_child(0)?;
    backing.start_nodes(SLOW_HEARTBEAT, (0..2).map(|_| Gateway::setup(plan, HIGH_LIMITS, &child)))
}

/// Thousands of frames a second, of a lease on `holder` that is resumed at `entrance`.
fn through(plan: &Plan, holder: &Gateway, entrance: &Gateway) -> Result<f64> {
    let mut first = holder.connect()?;
    first.start_session()?;
    let lease = first.call("gateway/resumable", json!({}))?["leaseId"].take();
    let mut peer = entrance.open("/v1/rpc?resume=1")?;
    peer.call("gateway/resume", json!({"leaseId": lease, "received": 0}))?;
    flood_rate(plan, &mut peer)
}

/// On fresh nodes, through the one that does not hold the lease.
pub(crate) fn forwarded(plan: &Plan) -> Result<f64> {
    let backing = Backing::start()?;
    let nodes = start_pair(plan, &backing)?;
    through(plan, &nodes[0], &nodes[1])
}

pub(super) fn compare(plan: &Plan) -> Result<bool> {
    let backing = Backing::start()?;
    let nodes = start_pair(plan, &backing)?;
    let rates = interleaved(plan.runs, &nodes, |entrance| through(plan, &nodes[0], entrance))?;
    table_head(
        &format!("Cluster, forwarding: median of {} interleaved rounds", plan.runs),
        &["", "Local", "Forwarded", "Ratio", "Goal"],
    );
    Ok(ratio_row("Token flood, k frames/s", &rates[0], &rates[1], Goal::AtLeast(0.5)))
}
