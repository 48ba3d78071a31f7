//! Attachments of any type, from each front into the project and to the model.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::sharing::PROFILE;
use crate::clients::chats::{ROUTES, chat, post, said};
use crate::runs::common::{files, with};
use crate::support::*;

const FRONTS: [&str; 3] = [ROUTES[0], ROUTES[1], "/v1/runs"];
const CSV: Attached = ("prix été.csv", "application/vnd.ms-excel", b"item,price\npear,42\n");
const ZIP: Attached = ("a.zip", "application/zip", b"PK\x03\x04\0\xff");
const PNG: Attached = ("dot.png", "image/png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR");
const PDF: Attached = ("a.pdf", "application/pdf", b"%PDF-1.7\n");

/// A name, a type and the bytes.
type Attached<'a> = (&'a str, &'a str, &'a [u8]);

fn url((_, kind, bytes): Attached) -> String {
    format!("data:{kind};base64,{}", STANDARD.encode(bytes))
}

/// A question that both chat protocols read.
fn question(id: &str, attached: &[Attached]) -> Value {
    let part = |&it: &Attached| json!({"type": "file", "filename": it.0, "mediaType": it.1, "url": url(it)});
    let content = |&(name, kind, bytes): &Attached| {
        let source = json!({"type": "data", "mimeType": kind, "value": STANDARD.encode(bytes)});
        json!({"type": "document", "source": source, "metadata": {"filename": name}})
    };
    let (parts, content): (Value, Value) =
        (attached.iter().map(part).collect(), attached.iter().map(content).collect());
    json!({"id": id, "role": "user", "parts": parts, "content": content})
}

/// A thread's first request on that front, with these session options.
fn first(route: &str, thread: &str, attached: &[Attached], options: Value) -> Value {
    if route != "/v1/runs" {
        let body = with(chat(thread, &[question("q", attached)]), options.clone());
        return with(body, json!({"forwardedProps": options}));
    }
    let part =
        |&it: &Attached| json!({"type": "file", "file": {"filename": it.0, "file_data": url(it)}});
    with(
        json!({"threadId": thread, "input": attached.iter().map(part).collect::<Value>()}),
        options,
    )
}

async fn start(setup: Setup) -> (Gateway, Provider) {
    let provider = Provider::start().await;
    (setup.provider(&provider).config(PROFILE).start().await, provider)
}

/// Posts, and returns what the model was sent.
async fn ask(gateway: &Gateway, provider: &mut Provider, route: &str, body: Value) -> String {
    let answer = async { provider.next().await.say("Seen") };
    let (response, sent) = tokio::join!(post(gateway, route, body), answer);
    assert_has(response, "Seen");
    sent["messages"].to_string()
}

/// Each saved attachment, as `PROJECT/uploads/NAME`.
fn uploads(gateway: &Gateway) -> Vec<String> {
    let in_workspace = |path: std::path::PathBuf| {
        Some(path.to_str()?.split_once("/workspace/")?.1.to_owned())
            .filter(|it| it.contains("uploads/"))
    };
    let mut found: Vec<_> =
        files(&gateway.data_dir()).into_iter().filter_map(in_workspace).collect();
    found.sort();
    found
}

fn saved_bytes(gateway: &Gateway, name: &str) -> Vec<u8> {
    fs::read(files(&gateway.data_dir()).iter().find(|it| it.ends_with(name)).unwrap()).unwrap()
}

async fn thread_count(gateway: &Gateway) -> usize {
    gateway.read("/v1/threads").await["threads"].as_array().unwrap().len()
}

#[tokio::test]
async fn each_front_saves_any_type_and_the_model_gets_the_paths_and_what_it_can_read() {
    let (long_text, huge_image) = ("long,".repeat(7000), [PNG.2, &vec![0; 5 << 20]].concat());
    let long = ("../long.csv", "text/csv", long_text.as_bytes());
    let all = [CSV, ZIP, PNG, PDF, long, ("huge.png", "image/png", &huge_image)];
    for route in FRONTS {
        let (gateway, mut provider) = start(Setup::new()).await;
        let sent = ask(&gateway, &mut provider, route, first(route, "t", &all, json!({}))).await;
        let saved = uploads(&gateway);
        assert_eq!(saved.len(), all.len(), "{saved:?}");
        for (name, _, bytes) in all {
            let path =
                saved.iter().find(|it| it.ends_with(name.trim_start_matches("../"))).unwrap();
            assert!(saved_bytes(&gateway, path) == bytes, "{path}");
            assert_has(&sent, path.strip_prefix("default/").unwrap());
        }
        for shown in ["pear,42", &url(PNG), &url(PDF)] {
            assert_has(&sent, shown);
        }
        assert_eq!((sent.matches("base64,").count(), sent.contains("long,long")), (2, false));
    }
}

#[tokio::test]
async fn a_message_can_have_more_and_larger_files_than_a_model_takes() {
    let (gateway, mut provider) = start(Setup::new()).await;
    let (names, large): (Vec<_>, _) =
        ((0..10).map(|it| format!("{it}.png")).collect(), vec![0; 13 << 20]);
    let mut all: Vec<Attached> = names.iter().map(|name| (&**name, PNG.1, PNG.2)).collect();
    all.push(("film.mp4", "video/mp4", &large));
    let sent = ask(
        &gateway,
        &mut provider,
        ROUTES[0],
        chat("t", &[with(question("q", &all), json!({"content": null}))]),
    )
    .await;
    assert_eq!((sent.matches("uploads/").count(), sent.matches("base64,").count()), (11, 8));
    assert!(saved_bytes(&gateway, "film.mp4") == large);
}

#[tokio::test]
async fn what_the_model_refuses_or_has_no_room_for_is_left_out_and_the_turn_goes_on() {
    for (words, left_out) in [
        ("this model does not support image input", "base64,"),
        ("'input_file' is not supported by llamacpp at this moment", "base64,"),
        ("This model's maximum context length is 100 tokens", "pear,42"),
    ] {
        let (gateway, mut provider) = start(Setup::new()).await;
        let mut refusals = 0;
        let mut model = async || loop {
            let request = provider.next().await;
            if !request.body.to_string().contains(left_out) {
                return (request.say("Seen").to_string(), std::mem::take(&mut refusals));
            }
            refusals += 1;
            request.refuse(400, "text/plain", words);
        };
        let body = first("/v1/runs", "t", &[CSV, PNG, PDF], json!({}));
        let (response, (sent, refusals)) = tokio::join!(post(&gateway, "/v1/runs", body), model());
        assert!(refusals > 0);
        assert_has(&response, r#""is_error":false"#);
        assert_has(&response, "it was sent without");
        assert_eq!(
            (sent.matches("uploads/").count(), sent.contains("pear,42")),
            (3, left_out != "pear,42")
        );

        let body = json!({"threadId": "t", "input": "More"});
        let (_, (_, refusals)) = tokio::join!(post(&gateway, "/v1/runs", body), model());
        assert_eq!(refusals, 0, "{words}");
    }
}

#[tokio::test]
async fn a_history_that_is_posted_again_or_read_back_saves_nothing_and_changes_nothing() {
    let large = vec![0; 300_000];
    let all = [CSV, ("large.bin", "application/octet-stream", &large)];
    for (route, format) in ROUTES.into_iter().zip(["ai-sdk", "ag-ui"]) {
        let (gateway, mut provider) = start(Setup::new()).await;
        let mut messages = vec![question("q", &all)];
        ask(&gateway, &mut provider, route, chat("t", &messages)).await;
        let saved = uploads(&gateway);
        // Regenerating.
        ask(&gateway, &mut provider, route, chat("t", &messages)).await;

        let export =
            gateway.read(&format!("/v1/threads/t?format={format}")).await["messages"].take();
        for shown in [CSV.0, &STANDARD.encode(CSV.2), "uploads/large.bin", "sha256:"] {
            assert_has(&export[0], shown);
        }
        assert!(export.to_string().len() < large.len());
        let sent = ask(&gateway, &mut provider, route, chat("t", &[export[0].clone()])).await;
        assert_has(&sent, "uploads/large.bin");
        assert_has(&sent, "300000 bytes");

        // Saving it again would now make a second file.
        let path = files(&gateway.data_dir()).into_iter().find(|it| it.ends_with(CSV.0)).unwrap();
        fs::write(path, "edited").unwrap();
        messages.extend([said("assistant", "Seen"), said("user", "More")]);
        ask(&gateway, &mut provider, route, chat("t", &messages)).await;
        messages[0] = export[0].clone();
        messages.extend([said("assistant", "Seen"), said("user", "Again")]);
        let sent = ask(&gateway, &mut provider, route, chat("t", &messages)).await;
        assert_eq!((sent.matches("uploads/").count(), sent.matches("Seen").count()), (2, 2));
        assert_eq!((uploads(&gateway), thread_count(&gateway).await), (saved, 1));
    }
}

#[tokio::test]
async fn earlier_questions_that_the_thread_lacks_are_saved_unless_they_were_refused() {
    let (gateway, mut provider) = start(Setup::new().set("limits.max_file", "1MiB")).await;
    let (over, namesake) = (vec![0; (1 << 20) + 1], (ZIP.0, ZIP.1, &b"other"[..]));
    let refused = question("refused", &[("over", ZIP.1, &over)]);
    let messages =
        [question("q", &[ZIP]), said("assistant", "Yes"), refused, question("r", &[namesake])];
    let sent = ask(&gateway, &mut provider, ROUTES[0], chat("t", &messages)).await;
    assert_eq!(uploads(&gateway), ["default/uploads/a (2).zip", "default/uploads/a.zip"]);
    assert_has(&sent, "uploads/a.zip");
    assert_has(&sent, "uploads/a (2).zip");
}

#[tokio::test]
async fn a_file_goes_to_the_project_of_its_thread_from_a_queued_run_too() {
    let (gateway, mut provider) = start(Setup::new()).await;
    let runs = gateway.runs();
    runs.start(first("/v1/runs", "t", &[ZIP], json!({"cwd": "sales"}))).await;
    let request = provider.next().await;
    let input = json!([image(PNG.2)]);
    let queued = runs.start(json!({"threadId": "t", "onBusy": "enqueue", "input": input})).await;
    assert_eq!(queued.get().await["status"], "queued");
    request.say("Seen");
    assert_has(provider.next().await.say("Seen"), "uploads/attachment.png");
    queued.result().await;
    let body = json!({"id": "t", "message": question("q", &[PDF])});
    ask(&gateway, &mut provider, ROUTES[0], body).await;
    let saved = ["a.pdf", "a.zip", "attachment.png"].map(|name| format!("sales/uploads/{name}"));
    assert_eq!(uploads(&gateway), saved);
}

#[tokio::test]
async fn a_refused_post_leaves_no_file_and_no_thread() {
    let setup = Setup::new().set("limits.max_file", "1MiB").set("limits.disk", "2MiB");
    let (gateway, mut provider) = start(setup).await;
    ask(&gateway, &mut provider, ROUTES[0], first(ROUTES[0], "kept", &[ZIP], json!({}))).await;
    let (full, over) = (vec![0; 1 << 20], vec![0; (1 << 20) + 1]);
    let refusal = async |route, body: Value| {
        let (status, problem) = gateway.request("POST", route, &gateway.token, body).await;
        assert_eq!(uploads(&gateway), ["default/uploads/a.zip"], "{problem}");
        format!("{status} {}", problem["detail"])
    };
    for route in FRONTS {
        let body = |all: &[Attached]| first(route, "t", all, json!({}));
        let too_large = refusal(route, body(&[CSV, ("over", ZIP.1, &over)])).await;
        assert_has(
            too_large,
            "400 \"`over` has 1048577 bytes, over the 1048576 of limits.max_file",
        );
        let no_room = refusal(route, body(&[ZIP, ("a", ZIP.1, &full), ("b", ZIP.1, &full)])).await;
        assert!(no_room.starts_with("429") && no_room.contains("limits.disk"), "{no_room}");
        assert_has(refusal(route, body(&[CSV; 101])).await, "over the limit of 100");
        let broken = body(&[CSV, ZIP]).to_string().replace(&STANDARD.encode(ZIP.2), "!!");
        assert_has(refusal(route, broken.parse().unwrap()).await, "not base64");
    }
    // The runtime refuses this only once the files are saved.
    let schema = json!({"outputSchema": {"type": 5}});
    assert_has(refusal("/v1/runs", first("/v1/runs", "t", &[ZIP, CSV], schema)).await, "400");
    assert_eq!(thread_count(&gateway).await, 1);
}

#[tokio::test]
async fn a_url_is_refused_and_never_fetched() {
    let (gateway, _provider) = start(Setup::new()).await;
    let server = RawProvider::start().await;
    let link = format!("http://{}/a.csv", server.address);
    let mut asked = question("q", &[CSV]);
    asked["parts"][0]["url"] = json!(link);
    asked["content"][0]["source"] = json!({"type": "url", "value": link});
    let run = json!({"input": [{"type": "file", "file": {"file_data": link}}]});
    let (posted, routes) = (chat("t", &[asked]), FRONTS.into_iter());
    for (route, body) in routes.zip([posted.clone(), posted, run]) {
        let (status, problem) = gateway.request("POST", route, &gateway.token, body).await;
        assert_eq!(status, 400);
        assert_has(problem, "data: URL");
    }
    assert!(server.is_idle());
}

#[tokio::test]
async fn without_files_nothing_is_saved_and_other_types_are_refused_by_the_keys_name() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    for (route, thread) in FRONTS.into_iter().zip(["a", "b", "c"]) {
        let body = first(route, thread, &[CSV], json!({}));
        let (status, problem) = gateway.request("POST", route, &gateway.token, body).await;
        assert_eq!(status, 400);
        assert_has(problem, "files = true");
        let sent =
            ask(&gateway, &mut provider, route, first(route, thread, &[PDF], json!({}))).await;
        assert!(sent.contains(&url(PDF)) && !sent.contains("uploads/"), "{sent}");
    }
    assert_eq!(uploads(&gateway), [""; 0]);
}

#[tokio::test]
async fn another_runtime_is_told_the_path_in_plain_text() {
    let gateway = Setup::new().puppets().config("[profiles.default]\nfiles = true").start().await;
    let mut body = first("/v1/runs", "", &[CSV, PDF], json!({}));
    body["threadId"].take();
    let runs = gateway.runs();
    let (_, (input, _child)) = tokio::join!(runs.start(body), async {
        let mut child = gateway.puppet(1).await;
        let hello = child.expect("initialize").await;
        child.reply(&hello, json!({})).await;
        child.expect("initialized").await;
        let session = child.expect("session/start").await;
        child.reply(&session, json!({"sessionId": "S"})).await;
        let turn = child.expect("turn/start").await;
        child.reply(&turn, json!({"turnId": "T"})).await;
        (turn["params"]["input"].clone(), child)
    });
    for (index, text) in ["uploads/prix été.csv", "pear,42", "uploads/a.pdf"].iter().enumerate() {
        assert_has(&input[index]["text"], text);
    }
    assert_eq!(input.as_array().unwrap().len(), 3);
}
