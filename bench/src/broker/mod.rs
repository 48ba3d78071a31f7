//! What the broker costs, beside LiteLLM's proxy and beside a build that has no broker.

mod memory;
mod paced;
mod requests;
mod user;

use anyhow::Result;

use crate::{Benchmark, Plan, run_parts};

const PARTS: [(&str, Benchmark); 3] =
    [("requests", requests::compare), ("paced", paced::compare), ("memory", memory::measure)];

pub(crate) fn compare(plan: &Plan) -> Result<bool> {
    run_parts(plan, &PARTS)
}
