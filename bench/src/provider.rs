//! A scripted model server. Each token says when it was written.
//!
//! One thread writes all streams, since it shares the cores with what is measured.

use std::collections::VecDeque;
use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::milliseconds_since;
use crate::peer::{Peer, read_head};

pub(crate) const TOKEN_PAUSE: Duration = Duration::from_millis(20);
const HEAD: &str =
    "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
const LAST: &str = r#"{"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}"#;
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// It serves until the benchmark ends.
pub(crate) struct Provider(SocketAddr);

/// Milliseconds since the token with this text was written.
pub(crate) fn age(text: &str) -> Result<f64> {
    Ok(milliseconds_since(*EPOCH) - text.split(' ').next().unwrap_or_default().parse::<f64>()?)
}

impl Provider {
    /// Each reply has this many tokens, 50 a second, and the first at once.
    pub(crate) fn start(tokens: u32) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (address, (asked, requests)) = (listener.local_addr()?, mpsc::channel());
        std::thread::spawn(move || write_replies(&requests, tokens));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let asked = asked.clone();
                std::thread::spawn(move || read_requests(&stream, &asked));
            }
        });
        Ok(Self(address))
    }

    pub(crate) fn config(&self) -> String {
        format!("providers.p.base_url = 'http://{}'\nprofiles.default.model = 'p/m'\n", self.0)
    }

    pub(crate) fn ask(&self) -> Result<Peer> {
        let mut peer = Peer::lines(self.0)?;
        peer.write(b"POST /chat/completions HTTP/1.1\r\ncontent-length: 2\r\n\r\n{}").map(|()| peer)
    }
}

fn read_requests(stream: &TcpStream, asked: &Sender<TcpStream>) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut requests = BufReader::new(stream);
    loop {
        let head = read_head(&mut requests)?;
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        let length = length.context("no request")?.parse()?;
        std::io::copy(&mut requests.by_ref().take(length), &mut std::io::sink())?;
        asked.send(stream.try_clone()?)?;
    }
}

fn write_replies(requests: &Receiver<TcpStream>, tokens: u32) {
    let chunk = |data: &str| format!("{:x}\r\ndata: {data}\n\n\r\n", data.len() + 8);
    let mut replies = VecDeque::<(Instant, TcpStream, u32)>::new();
    loop {
        let wait = replies.front().map(|(due, ..)| due.saturating_duration_since(Instant::now()));
        let next = match requests.recv_timeout(wait.unwrap_or(Duration::MAX)) {
            Ok(stream) => Some((Instant::now(), stream, 0)),
            Err(RecvTimeoutError::Timeout) => replies.pop_front(),
            Err(RecvTimeoutError::Disconnected) => None,
        };
        let Some((due, mut stream, written)) = next else { return };
        let now = milliseconds_since(*EPOCH);
        let mut text = if written == 0 { HEAD.to_owned() } else { String::new() };
        text +=
            &chunk(&format!(r#"{{"choices":[{{"index":0,"delta":{{"content":"{now:.3} "}}}}]}}"#));
        let is_last = written + 1 == tokens;
        if is_last {
            text = text + &chunk(LAST) + &chunk("[DONE]") + "0\r\n\r\n";
        }
        if stream.write_all(text.as_bytes()).is_ok() && !is_last {
            replies.push_back((due + TOKEN_PAUSE, stream, written + 1));
        }
    }
}
