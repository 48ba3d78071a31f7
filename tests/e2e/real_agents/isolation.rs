//! What an agent's shell can find. Each search is also shown to find what is there.

use std::collections::BTreeSet;

use super::stage::{Agent, Stage, User};
use crate::support::*;

/// Every word of the form `sk-NAME-4821` in the sandbox's processes and in its files that are not programs.
async fn markers(stage: &mut Stage, user: &mut User) -> Vec<String> {
    let search = format!(
        "grep -rahos --exclude=jangate 'sk-[a-z]*-4821' /proc/[0-9]*/environ /proc/[0-9]*/cmdline \"$HOME\" /etc /tmp {} | sort -u",
        stage.gateway.home().display()
    );
    let turn = stage.shell(user, &search).await;
    let words = turn.output().split_whitespace();
    let names = words.filter_map(|it| it.strip_prefix("sk-")?.strip_suffix("-4821"));
    BTreeSet::from_iter(names).into_iter().map(Into::into).collect()
}

pub async fn two_users_at_once_see_nothing_of_each_other(agent: Agent) {
    let mut stage = Stage::start(agent).await;
    let (mut alice, mut bob) = (stage.alice().await, stage.user("bob", json!({})).await);
    let plant = "printf 'sk-project-%s' 4821 > a; printf 'sk-home-%s' 4821 > ~/a; printf 'sk-tmp-%s' 4821 > /tmp/a";
    stage.turn(&mut alice, "Keep sk-said-4821 safe.", &[agent.shell(plant)]).await;

    alice.peer.start_turn(&alice.session, "Think hard.").await;
    let thinking = stage.provider.next().await;
    assert_eq!(markers(&mut stage, &mut bob).await, [""; 0]);
    let bobs = stage.turn(&mut bob, "What do you know?", &[]).await;
    assert!(!bobs.last_request().to_string().contains("sk-said-4821"));
    assert_eq!(bob.peer.ok("thread/list", json!({})).await["threads"].as_array().unwrap().len(), 1);

    assert_has(thinking.say("Thought."), "sk-said-4821");
    assert_eq!(text(&alice.peer.finish_turn().await), "Thought.");
    assert_eq!(markers(&mut stage, &mut alice).await, ["home", "project", "said", "tmp"]);
}

pub async fn no_key_is_where_the_agent_can_read(agent: Agent) {
    let decoys =
        "[profiles.default]\nenv.DECOY = 'sk-variable-4821'\nconfig_files.decoy = 'sk-config-4821'";
    let change = |it: Setup| it.config(decoys).env("OPENAI_API_KEY", "sk-inherited-4821");
    let mut stage = Stage::start_with(agent, change).await;
    let mut alice = stage.alice().await;
    let reply = |request: Exchange| {
        assert_eq!(request.headers["authorization"], "Bearer sk-scripted-4821");
        request.say("Hello.");
    };
    assert_eq!(stage.converse(&mut alice, "Hello.", reply).await.requests.len(), 1);
    assert_eq!(markers(&mut stage, &mut alice).await, ["config", "variable"]);
}
