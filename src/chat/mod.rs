//! `jangate chat`: a terminal client.

mod conversation;
mod terminal;

use anyhow::bail;
use jangate_client::{Client, Error, Link};
use jangate_config::DEMO_MODEL;
use jangate_protocol::rpc::SessionStartParams;

use self::conversation::Conversation;
use crate::args::ChatArgs;
use crate::local::{self, Listener};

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
    let (url, token) = local::destination(Listener::Main, url, token, location)?;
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
