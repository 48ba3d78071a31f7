//! Leases that end in every bad way, and what they leave behind.

use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::net::sockopt::set_socket_linger;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::protocol::frame::Frame;

use crate::capacity::SETTLING_TIME;
use crate::peer::{Peer, masked};
use crate::target::{Gateway, HIGH_LIMITS};
use crate::{Plan, at_once, process, table_head, verdict};

const CONFIG: &str = "
    server.ping_interval = '1s'
    server.ping_timeout = '3s'
    limits.stall_timeout = '3s'
    resume.grace = '500ms'
";
/// For tables that keep their largest size, and pages that the allocator cannot empty.
const MEMORY_SLACK_KIB: f64 = 2048.0;

type Ending = fn(&Gateway, Peer, Value) -> Result<()>;
const ENDINGS: [Ending; 5] = [reset, fall_silent, never_read, kill_child, drop_host];

pub(crate) fn run(plan: &Plan) -> Result<bool> {
    let (warm_up, leases, clients) = plan.size((1000, 10_000, 100), (100, 250, 50));
    let gateway = Gateway::start(plan, &format!("{HIGH_LIMITS}{CONFIG}"), &[])?;
    let started_leases = AtomicUsize::new(0);
    let end_leases = |clients: usize, last: usize| {
        at_once(0..clients, |_| {
            while let Ok(number) =
                started_leases.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |n| {
                    (n < last).then_some(n + 1)
                })
            {
                end_badly(&gateway, number).with_context(|| format!("lease {number}"))?;
            }
            Ok(())
        })
    };
    // One of each first, so that what is set up on first use is not taken for a leak.
    end_leases(ENDINGS.len(), ENDINGS.len())?;
    let fresh = at_rest(plan, &gateway)?;
    // The first peak of load leaves partly used pages, however few leases it takes.
    end_leases(clients, warm_up)?;
    let (warm, started) = (at_rest(plan, &gateway)?, Instant::now());
    end_leases(clients, warm_up + leases)?;
    let (seconds, after) = (started.elapsed().as_secs(), at_rest(plan, &gateway)?);

    table_head(
        &format!("Soak: {leases} leases ended badly, {clients} at a time, in {seconds} s"),
        &["At rest after", "Children", "Descriptors", "Temporary folders", "Private memory, KiB"],
    );
    for (ended, figures) in [(ENDINGS.len(), fresh), (warm_up, warm), (warm_up + leases, after)] {
        println!("| {ended} leases | {} |", figures.map(|it| it.to_string()).join(" | "));
    }
    let is_clean = fresh[..3] == after[..3] && after[3] <= warm[3] + MEMORY_SLACK_KIB;
    let goal =
        format!("the same counts, and memory within {MEMORY_SLACK_KIB} KiB of the second row");
    Ok(verdict(&goal, is_clean))
}

/// The counts as they are once they have fallen as far as they will.
fn at_rest(plan: &Plan, gateway: &Gateway) -> Result<[f64; 4]> {
    let pid = gateway.pid();
    let _ = process::wait_until("only the spares", || {
        Ok(process::children(pid).len() == Gateway::SPARES)
    });
    // Longer than a closing socket lingers, and a large heap is trimmed only every 10 seconds.
    std::thread::sleep(Duration::from_secs(plan.size(15, 5)) + SETTLING_TIME);
    let mut homes = 0;
    for folder in std::fs::read_dir(gateway.home().join(".local/share/jangate/run"))? {
        homes += std::fs::read_dir(folder?.path())?.count();
    }
    let [children, descriptors, homes] =
        [process::children(pid).len(), process::open_files(pid).len(), homes].map(|it| it as f64);
    Ok([children, descriptors, homes, process::private_kib(pid)?])
}

/// Half of each kind are resumable, and so end only with their grace.
fn end_badly(gateway: &Gateway, number: usize) -> Result<()> {
    let mut peer = gateway.connect()?;
    peer.initialize()?;
    if number.is_multiple_of(2) {
        peer.call("gateway/resumable", json!({}))?;
    }
    let options = json!({"threadId": format!("soak-{number}"), "tools": [{"name": "own", "capability": "read"}]});
    let session = peer.call("session/start", options)?["sessionId"].take();
    ENDINGS[number % ENDINGS.len()](gateway, peer, session)
}

fn leave_call_open(peer: &mut Peer, session: &Value) -> Result<()> {
    peer.start_turn(session, "/call host__own")?;
    peer.until("item/tool_request").map(drop)
}

fn send_reset(peer: Peer) -> Result<()> {
    Ok(set_socket_linger(peer.into_stream()?, Some(Duration::ZERO))?)
}

fn reset(_: &Gateway, mut peer: Peer, session: Value) -> Result<()> {
    leave_call_open(&mut peer, &session)?;
    send_reset(peer)
}

/// It answers no ping, until the gateway hangs up.
fn fall_silent(_: &Gateway, mut peer: Peer, session: Value) -> Result<()> {
    leave_call_open(&mut peer, &session)?;
    match std::io::copy(&mut peer.into_stream()?, &mut std::io::sink()) {
        Err(error) if error.kind() != std::io::ErrorKind::ConnectionReset => Err(error.into()),
        _ => Ok(()),
    }
}

/// It asks for more than the sockets hold, and shows signs of life until the gateway hangs up.
fn never_read(_: &Gateway, mut peer: Peer, session: Value) -> Result<()> {
    peer.start_turn(&session, &"w ".repeat(30_000))?;
    let (mut stream, pong) = (peer.into_stream()?, masked(Frame::pong(Vec::new())));
    process::wait_until("the gateway to hang up", || {
        std::thread::sleep(Duration::from_millis(200));
        Ok(stream.write_all(&pong).is_err())
    })
}

fn kill_child(gateway: &Gateway, mut peer: Peer, session: Value) -> Result<()> {
    leave_call_open(&mut peer, &session)?;
    let has_thread = |pid: &u32| {
        process::open_files(*pid)
            .iter()
            .any(|file| file.file_stem().and_then(|it| it.to_str()) == session.as_str())
    };
    let child = process::children(gateway.pid()).into_iter().rev().find(has_thread);
    kill_process(
        child.and_then(|pid| Pid::from_raw(pid as i32)).context("no child has the thread open")?,
        Signal::KILL,
    )?;
    ensure!(peer.until("turn/completed")?["stopReason"] == "error", "the turn did not fail");
    Ok(())
}

fn drop_host(gateway: &Gateway, mut peer: Peer, session: Value) -> Result<()> {
    /// With one host at a time, the call goes to this one.
    static ONLY_HOST: Mutex<()> = Mutex::new(());
    let _alone = loop {
        match ONLY_HOST.try_lock() {
            Ok(alone) => break alone,
            Err(_) => peer
                .call("gateway/ping", json!({}))
                .map(|_| std::thread::sleep(Duration::from_millis(20)))?,
        }
    };
    let mut host = gateway.open("/v1/tools")?;
    host.call(
        "gateway/tools/register",
        json!({"toolset": "bench", "tools": [{"name": "remote", "capability": "read"}]}),
    )?;
    peer.start_turn(&session, "/call host__remote")?;
    host.until("item/tool_request")?;
    send_reset(host)?;
    ensure!(peer.until("item/tool_result")?["event"]["is_error"] == true, "the call did not fail");
    Ok(())
}
