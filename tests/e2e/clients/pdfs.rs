//! PDFs, from each front to each API.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::chats::{chat, post, said};
use crate::support::*;

/// The base64 of a PDF with one page, and about this size.
fn pdf(bytes: usize) -> String {
    STANDARD.encode(format!("%PDF-1.7\n1 0 obj <</Type /Page>> endobj\n{}", " ".repeat(bytes)))
}

fn url(data: &str) -> String {
    format!("data:application/pdf;base64,{data}")
}

fn file(data: &str) -> Value {
    json!({"type": "file", "file": {"filename": "a.pdf", "file_data": url(data)}})
}

/// A question with a PDF, which both chat protocols read.
fn attached(id: &str, data: &str) -> Value {
    let source = json!({"type": "data", "mimeType": "application/pdf", "value": data});
    json!({
        "id": id,
        "role": "user",
        "parts": [{"type": "file", "mediaType": "application/pdf", "url": url(data), "filename": "a.pdf"}],
        "content": [{"type": "document", "source": source, "metadata": {"filename": "a.pdf"}}],
    })
}

/// How often `part` is somewhere in `whole`.
fn count_in(whole: &Value, part: &Value) -> usize {
    match whole {
        _ if whole == part => 1,
        Value::Array(items) => items.iter().map(|it| count_in(it, part)).sum(),
        Value::Object(fields) => fields.values().map(|it| count_in(it, part)).sum(),
        _ => 0,
    }
}

#[tokio::test]
async fn each_api_gets_a_questions_and_a_results_pdf_in_its_own_form() {
    let data = pdf(0);
    let source = json!({"type": "base64", "media_type": "application/pdf", "data": data});
    for (api, form) in [
        ("openai", file(&data)),
        (
            "openai-responses",
            json!({"type": "input_file", "filename": "a.pdf", "file_data": url(&data)}),
        ),
        ("anthropic", json!({"type": "document", "title": "a.pdf", "source": source})),
        ("google", json!({"inlineData": {"mimeType": "application/pdf", "data": data}})),
    ] {
        let mut runtime = Runtime::ready().await;
        runtime.configure(&format!("{}api_type = '{api}'", runtime.provider.table()));
        let Runtime { peer, provider, .. } = &mut runtime;
        let session = peer.session(json!({"tools": [read_tool("t")]})).await;
        let mut mislabelled = file(&data);
        mislabelled["file"]["file_data"] = json!(format!("data:text/plain;base64,{data}"));
        peer.start_turn(&session, json!([mislabelled])).await;
        assert_eq!(count_in(&provider.next().await.call(&[("host__t", "{}")]), &form), 1, "{api}");
        let request = peer.event("tool_request").await;
        peer.respond(&request, json!([file(&data)])).await;
        assert_eq!(count_in(&provider.next().await.say("Read"), &form), 2, "{api}");
    }
}

#[tokio::test]
async fn a_chats_pdfs_are_saved_read_back_in_each_format_and_not_held_again() {
    let mut provider = Provider::start().await;
    let gateway =
        Setup::new().provider(&provider).set("limits.max_history", "512KiB").start().await;
    let data = pdf(150_000);
    for (route, id) in super::chats::ROUTES.into_iter().zip(["a", "b"]) {
        // From the third post on, the earlier PDFs fit only as digests.
        let mut messages = Vec::new();
        for number in 1..=4 {
            messages.push(attached(&format!("q{number}"), &data));
            let answer = format!("Read {number}");
            let (_, sent) = tokio::join!(post(&gateway, route, chat(id, &messages)), async {
                provider.next().await.say(&answer)
            });
            assert_eq!(count_in(&sent, &file(&data)), number);
            messages.push(said("assistant", &answer));
        }
        for (query, key, content) in [
            ("", "content", &json!([file(&data)])),
            ("?format=ai-sdk", "parts", &messages[0]["parts"]),
            ("?format=ag-ui", "content", &messages[0]["content"]),
        ] {
            let thread = gateway.read(&format!("/v1/threads/{id}{query}")).await;
            assert!(thread["messages"][0][key] == *content, "{route} {query}");
        }
    }
    // A post that differed from its thread would have left a backup.
    assert_eq!(gateway.read("/v1/threads").await["threads"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_refused_pdf_fails_its_own_run_alone_and_stays_in_the_thread() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let run = |input| {
        let body = json!({"input": input, "threadId": "t", "stream": false});
        post(&gateway, "/v1/runs", body)
    };
    assert_has(run(json!([file("AAAA")])).await, "must be a PDF");
    let words = "'input_file' is not supported by llamacpp at this moment";
    let (result, ()) = tokio::join!(run(json!([file(&pdf(0))])), async {
        provider.next().await.refuse(400, "text/plain", words)
    });
    assert_has(result, words);
    let (result, sent) =
        tokio::join!(run(json!("More")), async { provider.next().await.say("Fine") });
    assert_has(result, "Fine");
    assert_has(&sent["messages"][1]["content"], "A PDF is left out");
    assert_eq!(count_in(&gateway.read("/v1/threads/t").await, &file(&pdf(0))), 1);
}

#[tokio::test]
async fn a_pdf_counts_by_its_pages_for_the_context_window_and_the_budget() {
    let mut provider = Provider::start().await;
    let setup = Setup::new().provider(&provider).config("context_window = 16000");
    let gateway = setup.start().await;
    let (mut client, session) = gateway.client_in_session(json!({})).await;
    client.start_turn(&session, "Hello").await;
    provider.next().await.say("Hi");
    client.finish_turn().await;

    client.start_turn(&session, json!([file(&pdf(300_000))])).await;
    let request = provider.next().await;
    assert_eq!(request.conversation()[0], json!(["user", "Hello"]));
    client.ok("turn/interrupt", json!({"sessionId": session})).await;
    gateway.logged(2, "turn ended").await;
    let charged = gateway.me(&gateway.token).await["usage"]["tokens"].clone();
    assert!((2000..2200).contains(&charged.as_u64().unwrap()), "{charged}");
}

#[tokio::test]
async fn a_runtime_that_takes_no_pdfs_is_sent_none() {
    let gateway = Setup::new().puppets().start().await;
    let (mut client, mut child) = (gateway.connect().await, gateway.puppet(1).await);
    let turn = |part| json!({"sessionId": "S", "input": [part]});
    let error = client.err("turn/start", turn(file(&pdf(0)))).await;
    assert_has(&error["message"], "takes no PDFs");
    client.send("turn/start", turn(image(b"x"))).await;
    assert_eq!(child.expect("turn/start").await["params"], turn(image(b"x")));
}
