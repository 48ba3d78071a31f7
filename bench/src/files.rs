//! A large file's way into a project and out again: its rate beside nginx's, and its cost in memory.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::nginx::{MIB, Nginx, random_bytes};
use crate::peer::{dial, read_head};
use crate::runs::{Goal, column, interleaved, ratio_row};
use crate::target::{Gateway, HIGH_LIMITS};
use crate::{Benchmark, Plan, medians, process, run_parts, table_head};

const PARTS: [(&str, Benchmark); 2] = [("rates", compare_rates), ("memory", measure_memory)];
const NAME: &str = "large.bin";
const ALLOWED_MIB: f64 = 4.0;

pub(crate) fn compare(plan: &Plan) -> Result<bool> {
    run_parts(plan, &PARTS)
}

/// One file on a server. The client is the same for both, and does little but system calls.
struct Remote {
    address: SocketAddr,
    route: String,
    token: String,
}

impl Remote {
    fn on_gateway(gateway: &Gateway) -> Self {
        let route = format!("/v1/files/{NAME}");
        Self { address: gateway.address, route, token: gateway.token.clone() }
    }

    fn on_nginx(nginx: &Nginx) -> Self {
        Self { address: nginx.address, route: format!("/{NAME}"), token: "unused".into() }
    }

    /// Returns the response's head, and its body still to be read.
    fn send(&self, method: &str, body: &[u8]) -> Result<(Vec<String>, BufReader<TcpStream>)> {
        let (Self { address, route, token }, mut stream) = (self, dial(self.address)?);
        let head = format!(
            "{method} {route} HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {token}\r\n\
             content-length: {}\r\n\r\n",
            body.len()
        );
        stream.get_mut().write_all(head.as_bytes())?;
        stream.get_mut().write_all(body)?;
        let head = read_head(&mut stream)?;
        let is_success = head.first().is_some_and(|line| line.starts_with("HTTP/1.1 2"));
        ensure!(is_success, "{method} {route} gave {head:?}");
        Ok((head, stream))
    }

    /// The seconds until the server says that it has the file.
    fn upload(&self, content: &[u8]) -> Result<f64> {
        let started = Instant::now();
        self.send("PUT", content).map(|_| started.elapsed().as_secs_f64())
    }

    /// The seconds until the last byte. It fails unless the file is `content`.
    fn download(&self, content: &[u8]) -> Result<f64> {
        // Filled, so that no page is first touched while the clock runs.
        let mut received = vec![1; content.len()];
        let started = Instant::now();
        let (head, mut body) = self.send("GET", &[])?;
        body.read_exact(&mut received)?;
        let seconds = started.elapsed().as_secs_f64();
        let length = format!("content-length: {}", content.len());
        let is_whole = head.iter().any(|line| line.eq_ignore_ascii_case(&length));
        ensure!(is_whole && received == content, "another file came back: {head:?}");
        Ok(seconds)
    }
}

fn start_gateway(plan: &Plan) -> Result<Gateway> {
    let config = format!("{HIGH_LIMITS}\nprofiles.default.files = true");
    Gateway::start_with(Gateway::setup_for_runs(plan, &config))
}

fn compare_rates(plan: &Plan) -> Result<bool> {
    let (gateway, nginx) = (start_gateway(plan)?, Nginx::start()?);
    let (mebibytes, transfers) = plan.size((100, 5), (8, 1));
    let mut content = random_bytes(mebibytes * MIB);
    let servers =
        [(Remote::on_nginx(&nginx), Some(nginx.file(NAME))), (Remote::on_gateway(&gateway), None)];
    let rounds = interleaved(plan.runs, &servers, |(remote, unsynced)| {
        let transfer = |_| {
            // So that an upload which was dropped cannot pass for one that was kept.
            fastrand::fill(&mut content[..64]);
            let up = remote.upload(&content)?;
            // This also keeps nginx's writes to the disk out of the next transfer.
            let syncing = Instant::now();
            unsynced.iter().try_for_each(|path| File::open(path)?.sync_all())?;
            let synced = up + syncing.elapsed().as_secs_f64();
            Ok([up, synced, remote.download(&content)?].map(|seconds| mebibytes as f64 / seconds))
        };
        Ok(medians(&(0..transfers).map(transfer).collect::<Result<Vec<_>>>()?))
    })?;
    table_head(
        &format!("Files of {mebibytes} MiB: median of {} interleaved rounds", plan.runs),
        &["In MiB a second", "nginx", "jangate", "Ratio", "Goal"],
    );
    let rows = [
        ("Upload", Goal::AtLeast(0.7)),
        ("Upload, with nginx's file synced to the disk too", Goal::None),
        ("Download", Goal::AtLeast(0.7)),
    ];
    let mut are_met = true;
    for (index, (name, goal)) in rows.into_iter().enumerate() {
        are_met &= ratio_row(name, &column(&rounds[0], index), &column(&rounds[1], index), goal);
    }
    Ok(are_met)
}

/// The rise in a fresh gateway's peak private memory, in MiB: by the upload's end, and by the download's.
fn peaks(plan: &Plan, content: &[u8]) -> Result<[f64; 2]> {
    let gateway = start_gateway(plan)?;
    let remote = Remote::on_gateway(&gateway);
    // Threads and tables that any first request brings are not the file's cost.
    remote.upload(b"small")?;
    remote.download(b"small")?;
    let before = process::restart_peak(gateway.pid())?;
    let rise = |_| process::peak_private_kib(gateway.pid()).map(|peak| (peak - before) / 1024.0);
    let uploaded = remote.upload(content).and_then(rise)?;
    // Code that is first read during the download lowers the estimate of the upload's peak.
    Ok([uploaded, remote.download(content).and_then(rise)?.max(uploaded)])
}

fn measure_memory(plan: &Plan) -> Result<bool> {
    let mebibytes = plan.size(100, 32);
    let content = random_bytes(mebibytes * MIB);
    let rounds = (0..plan.runs).map(|_| peaks(plan, &content)).collect::<Result<Vec<_>>>()?;
    table_head(
        &format!("\nThe rise in the gateway's peak memory, for a file of {mebibytes} MiB"),
        &["In MiB", "Allowed", "jangate", "Ratio", "Goal"],
    );
    let allowed = vec![ALLOWED_MIB; rounds.len()];
    let row = |name, index| ratio_row(name, &allowed, &column(&rounds, index), Goal::AtMost(1.0));
    Ok(row("Upload", 0) & row("Upload, and then download", 1))
}
