//! What one user's flood does to another user's round trip.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::bail;
use serde_json::json;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

use crate::peer::Peer;
use crate::target::Target;
use crate::{median, verdict};

const GOAL: f64 = 2.0;
/// All that the default limits allow one user.
const SOCKETS: usize = 16;
const SAMPLES: usize = 200;
/// So that the samples spread over the flood, and stay under their own user's rate.
const PAUSE: Duration = Duration::from_millis(2);

/// Prints the table, and says whether the goal is met.
pub(crate) fn compare(jangate: &Path, runs: u32) -> anyhow::Result<bool> {
    println!(
        "Fairness: a round trip while another user floods {SOCKETS} sockets, median of {runs} interleaved runs\n"
    );
    println!("| The flood's frames | Alone, µs | Flooded, µs | Ratio |\n| --- | --- | --- | --- |");
    let mut met = true;
    for (name, padding) in [("60 bytes", 0), ("1 MiB", 1 << 20)] {
        let (mut alone, mut flooded) = (Vec::new(), Vec::new());
        for _ in 0..runs {
            let mut gateway = Target::jangate(jangate)?;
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
        user.call("session/list", json!({})).map(|()| started.elapsed().as_secs_f64() * 1e6)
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
        let mut frame = Frame::message(request.to_string(), OpCode::Data(Data::Text), true);
        frame.header_mut().mask = Some([1, 2, 3, 4]);
        frame.format(&mut batch)?;
    }
    let mut streams: Vec<TcpStream> = Vec::new();
    for peer in peers {
        let Peer::Socket(socket) = peer else { bail!("a flood needs sockets") };
        streams.push(socket.get_ref().try_clone()?);
    }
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
