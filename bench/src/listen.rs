//! Many clients that listen to the scripted provider's tokens, on one thread.

use std::borrow::BorrowMut;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use serde_json::{Value, json};

use crate::peer::{Peer, request};
use crate::provider::{Provider, age};
use crate::{median, milliseconds_since, percentile};

/// So that the streams start over a second, and their tokens do not come in step.
const STAGGER: Duration = Duration::from_micros(5100);
const PATIENCE: Duration = Duration::from_secs(60);

/// In milliseconds: the median token's delay, the 99th percentile's, and the median time to first token.
pub(crate) type Figures = [f64; 3];

pub(crate) fn directly(provider: &Provider, streams: usize, tokens: u32) -> Result<Figures> {
    listen((0..streams).map(|_| provider.ask()), r#""content":""#, "data: [DONE]", tokens)
}

pub(crate) fn through_gateway(clients: &mut [(Peer, Value)], tokens: u32) -> Result<Figures> {
    let turns = clients.iter_mut().map(|(peer, session)| {
        let params = json!({"sessionId": session, "input": "Tell me a story."});
        peer.send(&request("turn/start", params)).map(|()| peer)
    });
    listen(turns, r#""type":"token","text":""#, r#""stopReason":"completed""#, tokens)
}

/// Each of `askers` sends its request as it is taken, and has to get this many tokens.
fn listen<P: BorrowMut<Peer>>(
    mut askers: impl ExactSizeIterator<Item = Result<P>>,
    before_token: &str,
    end: &str,
    tokens: u32,
) -> Result<Figures> {
    let (poller, mut events) = (epoll::create(CreateFlags::CLOEXEC)?, [MaybeUninit::uninit(); 256]);
    let (mut peers, mut delays, mut first_tokens) = (Vec::new(), Vec::new(), Vec::new());
    let (mut unfinished, mut next_start) = (askers.len(), Instant::now());
    while unfinished > 0 {
        let now = Instant::now();
        if now >= next_start
            && let Some(peer) = askers.next().transpose()?
        {
            let key = EventData::new_u64(peers.len() as u64);
            epoll::add(&poller, peer.borrow().stream()?, key, EventFlags::IN)?;
            peers.push((peer, Some(now), 0));
            next_start += STAGGER;
        }
        let wait =
            if askers.len() > 0 { next_start.saturating_duration_since(now) } else { PATIENCE };
        let (ready, _) = epoll::wait(&poller, &mut events, Some(&wait.try_into()?))?;
        ensure!(!ready.is_empty() || wait < PATIENCE, "{unfinished} streams did not complete");
        for event in ready {
            let (peer, asked, heard) = &mut peers[event.data.u64() as usize];
            peer.borrow_mut().receive_arrived(|message| {
                if let Some((_, text)) = message.split_once(before_token) {
                    *heard += 1;
                    delays.push(age(text)?);
                    first_tokens.extend(asked.take().map(milliseconds_since));
                } else if message.contains(end) {
                    ensure!(*heard == tokens, "a stream had {heard} of its {tokens} tokens");
                    unfinished -= 1;
                }
                Ok(())
            })?;
        }
    }
    Ok([percentile(&mut delays, 50), percentile(&mut delays, 99), median(first_tokens)])
}
