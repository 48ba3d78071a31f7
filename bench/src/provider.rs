//! A scripted model server, and two ways to listen to it. Each token says when it was written.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::milliseconds_since;
use crate::peer::{Peer, dial, read_head};

pub(crate) const TOKEN_PAUSE: Duration = Duration::from_millis(20);
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// It serves until the benchmark ends.
pub(crate) struct Provider(SocketAddr);

/// In milliseconds.
pub(crate) struct Heard {
    pub(crate) first_token: f64,
    /// How long each token took from the provider to the client.
    pub(crate) delays: Vec<f64>,
}

impl Heard {
    fn token(&mut self, text: &str, asked: Instant) -> Result<()> {
        self.delays.push(
            milliseconds_since(*EPOCH)
                - text.split(' ').next().unwrap_or_default().parse::<f64>()?,
        );
        self.first_token = self.first_token.min(milliseconds_since(asked));
        Ok(())
    }
}

impl Provider {
    /// Each reply has this many tokens, 50 a second, and the first at once.
    pub(crate) fn start(tokens: u32) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                std::thread::spawn(move || serve(stream, tokens));
            }
        });
        Ok(Self(address))
    }

    pub(crate) fn config(&self) -> String {
        format!("providers.p.base_url = 'http://{}'\nprofiles.default.model = 'p/m'\n", self.0)
    }

    pub(crate) fn ask_directly(&self) -> Result<Heard> {
        let (asked, mut heard) =
            (Instant::now(), Heard { first_token: f64::MAX, delays: Vec::new() });
        let mut stream = dial(self.0)?;
        stream
            .get_mut()
            .write_all(b"POST /chat/completions HTTP/1.1\r\ncontent-length: 2\r\n\r\n{}")?;
        for line in stream.lines() {
            match line?.strip_prefix("data: ") {
                Some("[DONE]") => break,
                Some(chunk) => {
                    let chunk: Value = serde_json::from_str(chunk)?;
                    chunk["choices"][0]["delta"]["content"]
                        .as_str()
                        .map(|text| heard.token(text, asked))
                        .transpose()?;
                }
                None => {}
            }
        }
        Ok(heard)
    }
}

pub(crate) fn ask_through(peer: &mut Peer, session: &Value) -> Result<Heard> {
    let (asked, mut heard) = (Instant::now(), Heard { first_token: f64::MAX, delays: Vec::new() });
    peer.start_turn(session, "Tell me a story.")?;
    loop {
        let frame = peer.receive_json()?;
        if frame["method"] == "item/token" {
            heard.token(frame["params"]["event"]["text"].as_str().unwrap_or_default(), asked)?;
        } else if frame["method"] == "turn/completed" {
            ensure!(frame["params"]["stopReason"] == "completed", "a turn failed: {frame}");
            return Ok(heard);
        }
    }
}

fn serve(mut stream: TcpStream, tokens: u32) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut requests = BufReader::new(stream.try_clone()?);
    let chunk = |data: &str| format!("{:x}\r\ndata: {data}\n\n\r\n", data.len() + 8);
    loop {
        let head = read_head(&mut requests)?;
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length: "))
            .context("no request")?;
        std::io::copy(&mut requests.by_ref().take(length.parse()?), &mut std::io::sink())?;
        let mut head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
        let started = Instant::now();
        for number in 0..tokens {
            std::thread::sleep((TOKEN_PAUSE * number).saturating_sub(started.elapsed()));
            let delta = format!(
                r#"{{"choices":[{{"index":0,"delta":{{"content":"{:.3} "}}}}]}}"#,
                milliseconds_since(*EPOCH)
            );
            stream.write_all((std::mem::take(&mut head).to_owned() + &chunk(&delta)).as_bytes())?;
        }
        let last =
            json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}).to_string();
        stream.write_all((chunk(&last) + &chunk("[DONE]") + "0\r\n\r\n").as_bytes())?;
    }
}
