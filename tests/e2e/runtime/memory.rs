//! Project memory.

use crate::support::*;

const FACT: &str = "The lighthouse is painted green.";

async fn ask(
    peer: &mut Peer,
    provider: &mut Provider,
    options: Value,
    answer: &str,
) -> (Value, String) {
    let session = peer.session(options).await;
    peer.start_turn(&session, "Which colour is the \"lighthouse\" (NEAR* the bay)?").await;
    let prompt = provider.next().await.say(answer)["messages"][0]["content"].take();
    peer.finish_turn().await;
    (session, prompt.as_str().unwrap().into())
}

#[tokio::test]
async fn answers_are_recalled_in_their_project_until_their_thread_is_deleted_or_cut() {
    let Runtime { peer, provider, home, .. } = &mut Runtime::ready().await;
    ask(peer, provider, json!({"ephemeral": true}), "It is mauve.").await;
    let (source, prompt) = ask(peer, provider, json!({"systemPrompt": "Mine."}), FACT).await;
    assert_eq!(prompt, "Mine.");
    let (cut, prompt) = ask(peer, provider, json!({}), "It is teal.").await;
    assert!(prompt.contains(FACT) && !prompt.contains("mauve"), "{prompt}");
    for options in
        [json!({"systemPrompt": "Mine."}), json!({"ephemeral": true}), json!({"cwd": home.path()})]
    {
        assert!(!ask(peer, provider, options, "Unsure.").await.1.contains(FACT));
    }

    peer.ok("thread/delete", json!({"threadId": source})).await;
    peer.ok("session/history/set", json!({"sessionId": cut, "keep": 1})).await;
    let prompt = ask(peer, provider, json!({}), "Unsure.").await.1;
    assert!(
        prompt.contains("Unsure") && !prompt.contains(FACT) && !prompt.contains("teal"),
        "{prompt}"
    );
    let index = std::fs::read(home.path().join(".local/share/jangate/index.sqlite")).unwrap();
    assert!(!String::from_utf8_lossy(&index).contains("green"));
}

#[tokio::test]
async fn through_the_gateway_it_is_off_by_default_and_never_shared_between_users() {
    for is_on in [false, true] {
        let mut provider = Provider::start().await;
        let setup = Setup::new().provider(&provider);
        let gateway =
            if is_on { setup.set("profiles.default.memory", "true") } else { setup }.start().await;
        for (user, recalls) in [("alice", false), ("bob", false), ("alice", is_on)] {
            let mut client = gateway.connect_as(user).await;
            client.handshake().await;
            assert_eq!(
                ask(&mut client, &mut provider, json!({}), FACT).await.1.contains(FACT),
                recalls
            );
        }
    }
}
