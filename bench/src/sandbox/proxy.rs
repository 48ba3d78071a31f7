//! A download from inside the sandbox, through the proxy, beside the same one made directly.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::shell::Shell;
use crate::nginx::{MIB, Nginx, random_bytes};
use crate::runs::{Goal, interleaved, ratio_row};
use crate::{Plan, median, table_head};

#[derive(Clone, Copy)]
enum Way {
    Direct,
    /// By CONNECT, as HTTPS goes.
    Tunnel,
    PlainHttp,
}

/// MiB a second, by curl's own clock, which leaves the command's start out.
fn download(shell: &mut Shell, way: Way, url: &str, size: usize) -> Result<f64> {
    let curl = format!("curl -fsS -o /dev/null -w '%{{size_download}} %{{time_total}}' {url}");
    // Only the proxy leads out of the sandbox, so a download that works there went through it.
    let printed = match way {
        Way::Direct => String::from_utf8(shell.outside("sh").args(["-c", &curl]).output()?.stdout)?,
        Way::Tunnel => shell.run(&format!("{curl} --proxytunnel"))?.0,
        Way::PlainHttp => shell.run(&curl)?.0,
    };
    let (received, seconds) = printed.trim().split_once(' ').context("curl did not run")?;
    ensure!(received.parse() == Ok(size), "curl got {received} of {size} bytes");
    Ok((size / MIB) as f64 / seconds.parse::<f64>()?)
}

pub(super) fn compare(plan: &Plan) -> Result<bool> {
    let (nginx, (mebibytes, downloads)) = (Nginx::start()?, plan.size((100, 5), (8, 1)));
    fs::write(nginx.file("large.bin"), random_bytes(mebibytes * MIB))?;
    fs::File::open(nginx.file("large.bin"))?.sync_all()?;
    let url = format!("http://{}/large.bin", nginx.address);
    let mut shell =
        Shell::start(plan, &format!("profiles.default.network = ['{}']", nginx.address))?;
    let rounds = interleaved(plan.runs, &[Way::Direct, Way::Tunnel, Way::PlainHttp], |way| {
        let rates = (0..downloads).map(|_| download(&mut shell, *way, &url, mebibytes * MIB));
        rates.collect::<Result<_>>().map(median)
    })?;
    table_head(
        &format!("\nA download of {mebibytes} MiB: median of {} interleaved rounds", plan.runs),
        &["In MiB a second", "Direct", "Through the proxy", "Ratio", "Goal"],
    );
    let row = |name, way: usize| ratio_row(name, &rounds[0], &rounds[way], Goal::AtLeast(0.5));
    Ok(row("By CONNECT", 1) & row("As plain HTTP", 2))
}
