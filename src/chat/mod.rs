//! `jangate chat`: a terminal client.

mod conversation;
mod terminal;

use jangate_client::Client;
use jangate_config::DEMO_MODEL;
use jangate_protocol::rpc::SessionStartParams;

use self::conversation::Conversation;
use crate::args::ChatArgs;
use crate::local::{self, Listener};
use crate::output::note;

pub(crate) fn run(args: ChatArgs) -> anyhow::Result<()> {
    local::block_on(chat(args))
}

async fn chat(
    ChatArgs { url, token, profile, model, settings, location, prompt }: ChatArgs,
) -> anyhow::Result<()> {
    let (url, token) = local::destination(Listener::Main, url, token, location)?;
    let link = local::lease(&url, &token, profile.as_deref()).await?;
    let mut client = Client::open(link, "jangate-chat").await?;
    let options =
        SessionStartParams { model, settings: settings.into_settings(), ..Default::default() };
    let session = client.start_session(options).await?;
    if session.model == DEMO_MODEL {
        note(&format!("{DEMO_MODEL} is an offline demo, which repeats what you send"));
    }
    let mut conversation = Conversation::new(&mut client, session)?;
    let talked = match prompt.as_slice() {
        [] => conversation.follow_input().await,
        words => conversation.answer_once(&words.join(" ")).await,
    };
    client.close().await;
    talked
}
