//! What every bridge is put through. Each returns one or two figures from one run.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::child::{SESSION, TAIL, token_head};
use crate::peer::{Peer, request};
use crate::target::Target;
use crate::{Plan, at_once, median, milliseconds_since, percentile, process};

pub(crate) const SLOW_START_MS: u64 = 300;
const LARGE_BYTES: usize = 4 << 20;
const LARGE_SAMPLES: usize = 15;

/// Checks each token's session and place in the order, and their count.
pub(crate) fn stream_tokens(peer: &mut Peer, count: u64, pause_ms: u64) -> Result<()> {
    peer.start_turn(&json!(SESSION), &format!("tokens {count} {pause_ms}"))?;
    let head = token_head();
    for expected in 0..count {
        let number = peer
            .receive()?
            .strip_prefix(&head)
            .and_then(|rest| rest.strip_suffix(TAIL)?.parse().ok());
        ensure!(number == Some(expected), "expected token {expected}, got {number:?}");
    }
    ensure!(peer.receive_json()?["method"] == "turn/completed", "the turn did not end");
    Ok(())
}

/// Thousands of frames a second.
pub(crate) fn flood_rate(plan: &Plan, peer: &mut Peer) -> Result<f64> {
    let (tokens, started) = (plan.size(1_000_000, 2000), Instant::now());
    stream_tokens(peer, tokens, 0)?;
    Ok(tokens as f64 / milliseconds_since(started))
}

/// Thousands of frames a second, and the bridge's CPU seconds for a million.
fn streams(target: &Target, connections: u64, tokens: u64, pause_ms: u64) -> Result<[f64; 2]> {
    let mut peers: Vec<Peer> =
        (0..connections).map(|_| target.in_session()).collect::<Result<_>>()?;
    // For a pool to finish starting its spares.
    sleep(Duration::from_millis(100));
    let (started, cpu_before) = (Instant::now(), target.cpu_seconds());
    at_once(peers.iter_mut().zip(0..), |(peer, index)| {
        sleep(Duration::from_micros(1000 * pause_ms * index / connections));
        stream_tokens(peer, tokens, pause_ms)
    })?;
    let frames = (connections * tokens) as f64;
    Ok([frames / milliseconds_since(started), (target.cpu_seconds() - cpu_before) * 1e6 / frames])
}

pub(crate) fn one_flood(plan: &Plan, target: &Target) -> Result<[f64; 2]> {
    streams(target, 1, plan.size(500_000, 2000), 0)
}

pub(crate) fn many_floods(plan: &Plan, target: &Target) -> Result<[f64; 2]> {
    streams(target, 16, plan.size(40_000, 100), 0)
}

pub(crate) fn paced(plan: &Plan, target: &Target) -> Result<[f64; 2]> {
    let [rate, cpu] = streams(target, plan.size(200, 4), plan.size(150, 3), 20)?;
    Ok([cpu, rate])
}

/// The median and the 99th percentile, in microseconds.
pub(crate) fn round_trip(plan: &Plan, target: &Target) -> Result<[f64; 2]> {
    let mut peer = target.in_session()?;
    let frame = peer.encode(&request("session/list", json!({})));
    let sample = |_| {
        let started = Instant::now();
        peer.write(&frame)?;
        ensure!(peer.receive()?.contains(r#""result""#), "a request failed");
        Ok(milliseconds_since(started) * 1e3)
    };
    let mut samples: Vec<f64> = (0..plan.size(10_000, 20)).map(sample).collect::<Result<_>>()?;
    Ok([percentile(&mut samples, 50), percentile(&mut samples, 99)])
}

fn median_of(count: usize, mut sample: impl FnMut() -> Result<f64>) -> Result<[f64; 2]> {
    Ok([median((0..count).map(|_| sample()).collect::<Result<_>>()?), f64::NAN])
}

/// Milliseconds from sending an answer of this size to the child's reply.
pub(crate) fn time_answer(peer: &mut Peer, bytes: usize) -> Result<f64> {
    let params = json!({"requestId": "host-0", "content": "x".repeat(bytes)});
    let frame = peer.encode(&request("tool/respond", params));
    peer.start_turn(&json!(SESSION), "call own 1")?;
    peer.until("item/tool_request")?;
    let started = Instant::now();
    peer.write(&frame)?;
    ensure!(peer.receive()?.contains(r#""result""#), "the answer was refused");
    let elapsed = milliseconds_since(started);
    peer.finish_turn().map(|()| elapsed)
}

/// Milliseconds from starting a turn to having its event of this size.
pub(crate) fn time_event(peer: &mut Peer, bytes: usize) -> Result<f64> {
    let started = Instant::now();
    peer.start_turn(&json!(SESSION), &format!("event {bytes}"))?;
    ensure!(peer.receive()?.len() > bytes, "the event is too short");
    let elapsed = milliseconds_since(started);
    peer.finish_turn().map(|()| elapsed)
}

pub(crate) fn large_answer(plan: &Plan, target: &Target) -> Result<[f64; 2]> {
    let mut peer = target.in_session()?;
    median_of(plan.size(LARGE_SAMPLES, 1), || time_answer(&mut peer, LARGE_BYTES))
}

pub(crate) fn large_event(plan: &Plan, target: &Target) -> Result<[f64; 2]> {
    let mut peer = target.in_session()?;
    median_of(plan.size(LARGE_SAMPLES, 1), || time_event(&mut peer, LARGE_BYTES))
}

/// What each further connection adds to the bridge's private memory, in KiB.
pub(crate) fn idle_memory(plan: &Plan, target: &Target) -> Result<[f64; 2]> {
    let Some(pid) = target.pid() else { return Ok([f64::NAN; 2]) };
    let (_first, connections) = (target.in_session()?, plan.size(1000, 10));
    let before = process::private_kib(pid)?;
    let _peers: Vec<Peer> = (0..connections).map(|_| target.in_session()).collect::<Result<_>>()?;
    Ok([(process::private_kib(pid)? - before) / f64::from(connections), f64::NAN])
}

/// Milliseconds from connecting to the reply to `session/start`, for clients that come one at a time.
pub(crate) fn first_session(plan: &Plan, target: &Target) -> Result<[f64; 2]> {
    median_of(plan.size(5, 1), || {
        sleep(Duration::from_millis(SLOW_START_MS + 100));
        let started = Instant::now();
        target.in_session().map(|_peer| milliseconds_since(started))
    })
}
