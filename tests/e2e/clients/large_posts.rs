//! Posts and threads that are large, or made of very many values.

use super::chats::{ROUTES, chat, post, said};
use crate::support::process::peak_memory_mib;
use crate::support::*;

const BODY_MIB: u64 = 8;

/// `template`, with as many of `item` in place of its `@` as make a body of [`BODY_MIB`].
fn filled(template: &str, item: &str) -> String {
    let items = format!("{item},").repeat((BODY_MIB << 20) as usize / (item.len() + 1));
    template.replace('@', &(items + item))
}

#[tokio::test]
async fn millions_of_tiny_values_are_refused_or_passed_over_and_never_built() {
    let gateway = Setup::new().without_rates().start().await;
    let last = said("user", "hi");
    let with = |member: &str| {
        format!(r#"{{"id":"c","threadId":"c","runId":"r",{member},"messages":[{last}]}}"#)
    };
    let after = |message: &str| {
        format!(r#"{{"id":"c","threadId":"c","runId":"r","messages":[{message},{last}]}}"#)
    };
    let (ai_sdk, ag_ui, refused, answered) =
        (ROUTES[0], ROUTES[1], "over the limit of", r#""delta":"hi""#);
    let call = r#"{"id":"","function":{"name":"","arguments":""}}"#;
    let cases = [
        (ai_sdk, after(r#"{"role":"user","parts":[@]}"#), "{}", "missing field `type`"),
        (ai_sdk, after(r#"{"role":"assistant","parts":[@]}"#), r#"{"type":"tool-"}"#, refused),
        (ai_sdk, after("@"), r#"{"role":"user","parts":[]}"#, refused),
        (ai_sdk, after(r#"{"role":"user","parts":[],"metadata":[@]}"#), "{}", answered),
        (ai_sdk, with(r#""tools":{"t":{"inputSchema":{"enum":[@]}}}"#), "0", refused),
        (ai_sdk, with(r#""toolsets":[@]"#), r#""""#, refused),
        (ai_sdk, with(r#""own":[@]"#), "{}", answered),
        (ag_ui, after("@"), "{}", refused),
        (ag_ui, after(r#"{"role":"assistant","content":[@]}"#), r#"{"type":"text"}"#, refused),
        (ag_ui, after(r#"{"role":"assistant","toolCalls":[@]}"#), call, refused),
        (ag_ui, with(r#""context":[@]"#), r#"{"description":"","value":0}"#, refused),
        (ag_ui, with(r#""forwardedProps":{"own":[@]}"#), "{}", answered),
        (ag_ui, with(r#""state":[@]"#), "{}", answered),
        ("/v1/runs", r#"{"input":[@]}"#.into(), r#"{"type":"text","text":""}"#, refused),
        ("/v1/runs", r#"{"input":"hi","own":[@]}"#.into(), "{}", "unknown field"),
    ];
    post(&gateway, ai_sdk, with(r#""own":0"#)).await;
    let before = peak_memory_mib(gateway.pid);
    for (route, template, item, words) in cases {
        assert_has(post(&gateway, route, filled(&template, item)).await, words);
        let grown = peak_memory_mib(gateway.pid) - before;
        assert!(grown <= 4 * BODY_MIB, "{template} took {grown} MiB");
    }
}

#[tokio::test]
async fn a_result_of_very_many_values_is_saved_and_exported_whole() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let rows = json!(vec![json!({"n": 1}); 120_000]);
    let part = json!({"type": "tool-rows", "toolCallId": "a", "state": "output-available", "input": {}, "output": rows});
    let body = chat("c", &[said("user", "list"), json!({"role": "assistant", "parts": [part]})]);
    let (_, asked) =
        tokio::join!(post(&gateway, ROUTES[0], body), async { provider.next().await.say("done") });
    assert!(asked["messages"][3]["content"].as_str() == Some(&rows.to_string()));
    let thread = gateway.read("/v1/threads/c?format=ai-sdk").await;
    assert!(thread["messages"][1]["parts"][1]["output"] == rows);
}

#[tokio::test]
#[ignore = "moves a gigabyte"]
async fn a_thread_of_24_large_images_is_read_and_continued_on_every_route() {
    let gateway = Setup::new().without_rates().env("RUST_LOG", "warn").start().await;
    for number in 0..24 {
        let run =
            json!({"input": [image(&vec![number; 4_900_000])], "threadId": "t", "stream": false});
        assert_has(post(&gateway, "/v1/runs", run).await, r#""is_error":false"#);
    }
    for (route, format) in ROUTES.into_iter().zip(["ai-sdk", "ag-ui"]) {
        let export = format!("/v1/threads/t?format={format}");
        let mut thread = gateway.read(&export).await;
        let messages = thread["messages"].as_array_mut().unwrap();
        let images = ["/parts/0/url", "/content/0/source/value"].map(|path| {
            messages
                .iter()
                .filter_map(|it| it.pointer(path)?.as_str())
                .filter(|it| it.len() > 6_500_000)
                .count()
        });
        assert_eq!(images.iter().sum::<usize>(), 24);
        messages.push(said("user", "more"));
        assert_has(post(&gateway, route, chat("t", messages)).await, r#""delta":"more""#);
    }
    let list = gateway.read("/v1/threads").await;
    assert_eq!(
        (list["threads"].as_array().unwrap().len(), &list["threads"][0]["turns"]),
        (1, &json!(26))
    );
}
