//! What one user's flood does to another user's round trip.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::peer::Peer;
use crate::target::{Gateway, synthetic_child};
use crate::{Plan, median, verdict};

const GOAL: f64 = 2.0;
/// All that the default limits allow one user.
const SOCKETS: usize = 16;
const SAMPLES: usize = 200;
/// So that the samples spread over the flood, and stay under their own user's rate.
const PAUSE: Duration = Duration::from_millis(2);

pub(crate) fn compare(plan: &Plan) -> anyhow::Result<bool> {
    let runs = plan.runs;
    println!(
        "Fairness: a round trip while another user floods {SOCKETS} sockets, median of {runs} interleaved runs\n"
    );
    println!("| The flood's frames | Alone, µs | Flooded, µs | Ratio |\n| --- | --- | --- | --- |");
    let mut met = true;
    for (name, padding) in [("60 bytes", 0), ("1 MiB", 1 << 20)] {
        let (mut alone, mut flooded) = (Vec::new(), Vec::new());
        for _ in 0..runs {
            let gateway = Gateway::start(plan, "", &synthetic_child(0)?)?;
            let mut user = gateway.connect()?;
            user.start_session()?;
            let sockets: Vec<Peer> =
                (0..SOCKETS).map(|_| gateway.connect_as("flooder")).collect::<Result<_, _>>()?;
            alone.push(round_trip(&mut user)?);
            flooded.push(during_flood(sockets, padding, || round_trip(&mut user))?);
        }
        let (alone, flooded) = (median(alone), median(flooded));
        println!("| {name} | {alone:.0} | {flooded:.0} | {:.2} |", flooded / alone);
        met &= flooded / alone <= GOAL;
    }
    Ok(verdict(&format!("at most {GOAL} ×"), met))
}

fn round_trip(user: &mut Peer) -> anyhow::Result<f64> {
    let mut sample = || {
        std::thread::sleep(PAUSE);
        let started = Instant::now();
        user.call("session/list", json!({})).map(|_| started.elapsed().as_secs_f64() * 1e6)
    };
    Ok(median((0..SAMPLES).map(|_| sample()).collect::<Result<_, _>>()?))
}

/// Each socket writes requests as fast as they are taken, and reads every answer.
fn during_flood<T>(
    peers: Vec<Peer>,
    padding: usize,
    measure: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let mut batch = Vec::new();
    for id in (0..1000).take_while(|id| id * padding < 1 << 21) {
        let request = json!({"jsonrpc": "2.0", "id": id, "method": "session/list", "params": {"p": "x".repeat(padding)}});
        batch.extend(peers[0].encode(&request));
    }
    let streams: Vec<TcpStream> =
        peers.into_iter().map(Peer::into_stream).collect::<Result<_, _>>()?;
    std::thread::scope(|scope| {
        for mut stream in &streams {
            let batch = &batch;
            scope.spawn(move || while stream.write_all(batch).is_ok() {});
            scope.spawn(
                move || while stream.read(&mut [0; 16 * 1024]).is_ok_and(|read| read > 0) {},
            );
        }
        let measured = measure();
        streams.iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
        measured
    })
}
