//! Project memory.

use std::fs;
use std::path::Path;

use crate::support::*;

const FACT: &str = "The lighthouse is painted green.";
const QUESTION: &str = "Which colour is the \"lighthouse\" (NEAR* the bay)?";

/// Returns the session, and all that the model was sent before the question.
async fn ask(
    peer: &mut Peer,
    provider: &mut Provider,
    options: Value,
    answer: &str,
) -> (Value, String) {
    let session = peer.session(options).await;
    peer.start_turn(&session, QUESTION).await;
    let messages = provider.next().await.say(answer)["messages"].take();
    peer.finish_turn().await;
    let prompt = [0, 1].map(|index| messages[index]["content"].as_str().unwrap()).concat();
    (session, prompt.strip_suffix(QUESTION).unwrap().into())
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
    let index = fs::read(home.path().join(".local/share/jangate/index.sqlite")).unwrap();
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

async fn is_recalled(
    peer: &mut Peer,
    provider: &mut Provider,
    cwd: &Path,
    question: &str,
    fact: &str,
) -> bool {
    let session = peer.session(json!({"cwd": cwd})).await;
    peer.start_turn(&session, question).await;
    let request = provider.next().await;
    let prompt = request.body["messages"][1]["content"].to_string();
    // Failed, so that this turn adds nothing to memory.
    request.refuse(403, "text/plain", "enough");
    peer.finish_turn().await;
    prompt.contains(fact)
}

#[tokio::test]
async fn scripts_without_spaces_are_recalled_by_words_of_two_characters() {
    let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
    let facts = [
        "仓库的门禁密码是4711。",
        "倉庫のパスワードは桜です",
        "รหัสผ่านคือช้าง",
        "창고의 비밀번호는 사과입니다",
        "The bucket is in S3",
    ];
    for fact in facts {
        ask(peer, provider, json!({}), fact).await;
    }
    for (question, found) in [
        ("密码是多少？", Some(0)),
        ("密码", Some(0)),
        ("what is 4711", Some(0)),
        ("パスワードは？", Some(1)),
        ("รหัสผ่าน", Some(2)),
        ("비밀번호가 뭐야", Some(3)),
        ("s3?", Some(4)),
        ("码头很密", None),
    ] {
        let recalled =
            is_recalled(peer, provider, Path::new("/"), question, facts[found.unwrap_or(0)]).await;
        assert_eq!(recalled, found.is_some(), "{question}");
    }
}

#[tokio::test]
async fn memory_outlasts_a_lost_index_and_a_move_and_holds_only_what_it_held() {
    let runtime = &mut Runtime::ready().await;
    let (home, table) = (runtime.home.path().to_owned(), runtime.provider.table());
    fs::create_dir(home.join("project")).unwrap();
    ask(&mut runtime.peer, &mut runtime.provider, json!({"cwd": home.join("project")}), FACT).await;
    runtime.configure(&format!("{table}[jangate]\nmemory = false"));
    ask(&mut runtime.peer, &mut runtime.provider, json!({"cwd": home.join("project")}), "Private.")
        .await;
    runtime.configure(&table);

    let elsewhere = tempfile::tempdir().unwrap();
    let moved = elsewhere.path().join("restored/here");
    fs::create_dir(elsewhere.path().join("restored")).unwrap();
    fs::rename(&home, &moved).unwrap();
    let (mut peer, _process) = on_pipes(&mut agent(&moved, "rpc"));
    peer.handshake().await;
    let index = moved.join(".local/share/jangate/index.sqlite");
    type Harm = fn(&Path);
    let harms: [Harm; 4] = [
        |_| {},
        |index| fs::remove_file(index).unwrap(),
        |index| fs::write(index, "not a database, and long enough to tell").unwrap(),
        |index| fs::write(index, &fs::read(index).unwrap()[..5000]).unwrap(),
    ];
    for harm in harms {
        harm(&index);
        for (fact, expected) in [(FACT, true), ("Private.", false)] {
            let recalled = is_recalled(
                &mut peer,
                &mut runtime.provider,
                &moved.join("project"),
                "lighthouse",
                fact,
            )
            .await;
            assert_eq!(recalled, expected);
        }
    }
}

#[tokio::test]
async fn a_profiles_own_prompt_is_given_what_is_recalled() {
    let mut provider = Provider::start().await;
    let profile = "[profiles.default]\nmemory = true\nsystem_prompt = 'Ours.'";
    let gateway = Setup::new().provider(&provider).config(profile).start().await;
    let mut client = gateway.connect().await;
    client.handshake().await;
    assert_eq!(ask(&mut client, &mut provider, json!({}), FACT).await.1, "Ours.");
    let prompt = ask(&mut client, &mut provider, json!({}), "Unsure.").await.1;
    assert!(prompt.starts_with("Ours.") && prompt.contains(FACT), "{prompt}");
}

#[tokio::test]
async fn a_save_that_the_index_missed_is_made_up_for_at_the_next() {
    let Runtime { peer, provider, home, .. } = &mut Runtime::ready().await;
    let index = home.path().join(".local/share/jangate/index.sqlite");
    let session = peer.session(json!({"model": "demo/echo"})).await;
    peer.turn(&session, "one").await;
    let before = fs::read(&index).unwrap();
    peer.turn(&session, FACT).await;
    fs::write(&index, before).unwrap();
    peer.turn(&session, "three").await;
    assert!(is_recalled(peer, provider, Path::new("/"), "lighthouse", FACT).await);
}
