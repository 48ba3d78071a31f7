//! Has the scripted provider stream tokens at a steady pace. Each token says when it was written.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::Result;
use jangate_harness::{Exchange, Usage};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::peer::Peer;
use crate::{block_on, milliseconds_since};

pub(crate) const TOKEN_PAUSE: Duration = Duration::from_millis(20);
/// The input that the scripted providers report, whatever the request.
pub(crate) const INPUT_TOKENS: u64 = 7;
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// It serves until the benchmark ends.
pub(crate) struct Provider(SocketAddr);

/// Milliseconds since the token with this text was written.
pub(crate) fn age(text: &str) -> Result<f64> {
    Ok(milliseconds_since(*EPOCH) - text.split(' ').next().unwrap_or_default().parse::<f64>()?)
}

/// Makes the provider at this address `p`, and its model `m` the default.
pub(crate) fn config_for(address: SocketAddr) -> String {
    format!("providers.p.base_url = 'http://{address}'\nprofiles.default.model = 'p/m'\n")
}

impl Provider {
    /// Each reply has this many tokens, 50 a second, and the first at once.
    pub(crate) fn start(tokens: u32) -> Result<Self> {
        Self::serve(tokens, false)
    }

    /// Its chunks also have an id and a model, and it reports usage, as a real provider does.
    pub(crate) fn start_in_full(tokens: u32) -> Result<Self> {
        Self::serve(tokens, true)
    }

    fn serve(tokens: u32, is_full: bool) -> Result<Self> {
        block_on(async {
            let provider = jangate_harness::Provider::start().await;
            let address = provider.address;
            tokio::spawn(write_replies(provider, Timer::new()?, tokens, is_full));
            Ok(Self(address))
        })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.0
    }

    pub(crate) fn config(&self) -> String {
        config_for(self.0)
    }

    pub(crate) fn ask(&self) -> Result<Peer> {
        let mut peer = Peer::lines(self.0)?;
        peer.write(b"POST /chat/completions HTTP/1.1\r\ncontent-length: 2\r\n\r\n{}").map(|()| peer)
    }
}

async fn write_replies(
    mut provider: jangate_harness::Provider,
    mut timer: Timer,
    tokens: u32,
    is_full: bool,
) -> Result<()> {
    let usage = is_full.then_some(Usage { input: INPUT_TOKENS, output: tokens.into() });
    // Each reply with when its next token is due, and how many it has had.
    let mut replies = VecDeque::<(Instant, Exchange, u32)>::new();
    loop {
        let first_due = replies.front().map(|(due, ..)| *due);
        let next = tokio::select! {
            (reply, _) = provider.next_unparsed() => Some((Instant::now(), reply, 0)),
            waited = timer.wait_until(first_due) => waited.map(|()| replies.pop_front())?,
        };
        let Some((due, mut reply, written)) = next else { continue };
        if is_full && written == 0 {
            reply.body = json!({"model": "m"});
        }
        reply.token(&format!("{:.3} ", milliseconds_since(*EPOCH)));
        if written + 1 == tokens {
            reply.finish_with("stop", usage);
        } else {
            replies.push_back((due + TOKEN_PAUSE, reply, written + 1));
        }
        // Lets the token reach its socket before the next one is given its time.
        tokio::task::yield_now().await;
    }
}

/// Tokio's own timer ticks once a millisecond, and so would send the streams' tokens in bursts.
/// This is a kernel timer, which is read like a pipe: a read returns once it has expired.
struct Timer(pipe::Receiver);

impl Timer {
    fn new() -> Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        Ok(Self(pipe::Receiver::from_owned_fd_unchecked(timer)?))
    }

    /// With no time given, it waits for ever.
    async fn wait_until(&mut self, due: Option<Instant>) -> Result<()> {
        let Some(due) = due else { return std::future::pending().await };
        let wait = due.saturating_duration_since(Instant::now());
        if !wait.is_zero() {
            let once =
                Itimerspec { it_interval: Duration::ZERO.try_into()?, it_value: wait.try_into()? };
            time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once)?;
            self.0.read_u64().await?;
        }
        Ok(())
    }
}
