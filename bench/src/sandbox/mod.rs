//! What the sandbox costs: a command's start beside bare bubblewrap, and a download through the proxy.

mod proxy;
mod shell;
mod start;

use anyhow::Result;

use crate::{Benchmark, Plan, run_parts};

const PARTS: [(&str, Benchmark); 2] = [("start", start::compare), ("proxy", proxy::compare)];

pub(crate) fn compare(plan: &Plan) -> Result<bool> {
    run_parts(plan, &PARTS)
}
