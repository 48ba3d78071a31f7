//! `jangate chat`: a terminal client.

mod conversation;
mod terminal;

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jangate_client::{Client, Error, Link};
use jangate_config::DEMO_MODEL;
use jangate_protocol::rpc::SessionStartParams;
use url::{Host, Url};

use self::conversation::Conversation;
pub(crate) use self::terminal::printable;
use crate::args::{ChatArgs, Location};
use crate::{address, token};

const LOCAL_SUBJECT: &str = "local";
const LOCAL_TOKEN_TTL: Duration = Duration::from_secs(12 * 60 * 60);

pub(crate) fn run(args: ChatArgs) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let chatted = runtime.block_on(chat(args));
    // A read of the terminal cannot be cancelled, so do not wait for it.
    runtime.shutdown_background();
    chatted
}

async fn chat(
    ChatArgs { url, token, profile, model, location, prompt }: ChatArgs,
) -> anyhow::Result<()> {
    let (url, token) = destination(url, token, location)?;
    let link = match Link::websocket(&url, &token, profile.as_deref()).await {
        Err(Error::Unreachable(why)) => {
            let origin = url.origin().ascii_serialization();
            bail!("cannot connect to {origin}: {why}; is `jangate serve` running there?")
        }
        connected => connected?,
    };
    let mut client = Client::open(link, "jangate-chat").await?;
    let session = client.start_session(SessionStartParams { model, ..Default::default() }).await?;
    if session.model == DEMO_MODEL {
        terminal::note(&format!("{DEMO_MODEL} is an offline demo, which repeats what you send"));
    }
    let mut conversation = Conversation::new(&mut client, session)?;
    let talked = match prompt.as_slice() {
        [] => conversation.follow_input().await,
        words => conversation.answer_once(&words.join(" ")).await,
    };
    client.close().await;
    talked
}

/// Fills in what the flags leave out, from the gateway on this machine.
fn destination(
    url: Option<Url>,
    token: Option<String>,
    location: Location,
) -> anyhow::Result<(Url, String)> {
    if let (Some(url), Some(token)) = (&url, &token) {
        return Ok((url.clone(), token.clone()));
    }
    let settings = location.sources().load()?;
    let url = match url {
        Some(url) => {
            // The local key's tokens are not for other machines' eyes.
            ensure!(is_loopback(&url), "a gateway elsewhere needs --token or JANGATE_TOKEN");
            url
        }
        None => format!("http://{}", address::local(&settings.server)).parse()?,
    };
    let sign = || token::sign(&settings, LOCAL_SUBJECT, &[], LOCAL_TOKEN_TTL);
    Ok((url, token.map_or_else(sign, Ok).context("no --token was given, and none can be made")?))
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback() || ip.is_unspecified(),
        Some(Host::Ipv6(ip)) => ip.is_loopback() || ip.is_unspecified(),
        Some(Host::Domain(name)) => name == "localhost",
        None => false,
    }
}
