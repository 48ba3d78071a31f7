//! No child ever holds a provider's secrets.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use memchr::memmem;

use super::common::*;
use crate::runs::common::files;
use crate::support::*;

/// Each secret begins and ends with it, so that half of one is found too.
const MARK: &str = "q7Zx";
const SECRETS: [&str; 4] =
    ["q7Zx-api-key-q7Zx", "q7Zx-header-value-q7Zx", "q7Zx-url-password-q7Zx", "q7Zx-query-q7Zx"];
const WAYS: [&str; 6] = ["status", "event", "json", "header", "split status", "split event"];

fn with_secrets(provider: &RawProvider) -> Setup {
    let ([key, header, password, query], address) = (SECRETS, provider.address);
    let tables =
        tables(&format!("http://{address}"), "max_retries = 0\nheaders = { x-team = 'HEADER' }")
            .replace("HEADER", header)
            .replace(&format!("api_key = '{KEY}'"), "api_key_env = 'THE_KEY'")
            .replace("/v1beta'", &format!("/v1beta?key={query}'"))
            .replace(
                "claude]\nbase_url = 'http://",
                &format!("claude]\nbase_url = 'http://me:{password}@"),
            );
    Setup::new().without_rates().config(&tables).env("THE_KEY", key)
}

/// Answers with an error that quotes the secrets that this provider has been sent.
async fn echo(mut call: Call, api: Api, way: &str) {
    let [key, header, password, query] = SECRETS;
    let (name, value) = key_header(api, key);
    assert_eq!(call.headers[name], value);
    assert_eq!(call.headers["x-team"], header);
    assert_eq!(call.line.contains(query), api == Api::Gemini, "{}", call.line);
    let own = ["", "", password, query][api as usize];
    let message = format!("wrong key {key} for {header} {own}");
    let mut error =
        json!({"error": {"type": "invalid_request_error", "code": 400, "message": message}});
    match api {
        Api::Messages => error["type"] = json!("error"),
        Api::Responses if way.ends_with("event") => {
            error = json!({"type": "response.failed", "response": {"status": "failed", "error": error["error"]}});
        }
        _ => {}
    }
    let (json, sse) = ("content-type: application/json", "content-type: text/event-stream");
    let (status, headers, body) = match way.trim_start_matches("split ") {
        "status" => (401, vec![json], error.to_string()),
        "event" => (200, vec![sse], opening(api, None) + &event(api, error)),
        "json" => (200, vec![json], error.to_string()),
        _ => (400, vec![json], json!({"error": {"message": "wrong key [secret]"}}).to_string()),
    };
    let echoing = format!("x-why: {message}");
    call.begin(status, &[headers, Vec::from_iter((way == "header").then_some(&*echoing))].concat())
        .await;
    let cut = if way.starts_with("split") { body.find(key).unwrap() + 8 } else { 0 };
    call.piece(&body[..cut]).await;
    if cut > 0 {
        // Nothing shows when the broker has read half a line.
        tokio::time::sleep(Duration::from_millis(30)).await;
    }
    call.piece(&body[cut..]).await;
    call.end().await;
}

fn is_in_memory(pid: i32, text: &str) -> bool {
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let pages = File::open(format!("/proc/{pid}/pagemap")).unwrap();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let details = fs::read_to_string("/proc/self/smaps").unwrap();
    let page = details.split_once("KernelPageSize:").unwrap().1.split_whitespace().next().unwrap();
    let size = page.parse::<u64>().unwrap() << 10;
    maps.lines().filter(|line| line.contains(" rw")).any(|line| {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).unwrap());
        // An allocator reserves far more than it touches, so a region ends at its last used page.
        let mut entries = vec![0; ((end - start) / size * 8) as usize];
        pages.read_exact_at(&mut entries, start / size * 8).unwrap();
        let used = entries.chunks(8).rposition(|entry| entry[7] & 0xc0 != 0).map_or(0, |it| it + 1);
        let mut bytes = vec![0; used * size as usize];
        memory.read_exact_at(&mut bytes, start).is_ok()
            && memmem::find(&bytes, text.as_bytes()).is_some()
    })
}

/// Where a child has this text.
fn places_with(child: i32, text: &str) -> Vec<&'static str> {
    let holds = |file: &Path| {
        fs::read(file).is_ok_and(|bytes| memmem::find(&bytes, text.as_bytes()).is_some())
    };
    let home = files(Path::new(&process::variable(child, "HOME")));
    let places = [
        ("arguments", holds(format!("/proc/{child}/cmdline").as_ref())),
        ("environment", holds(format!("/proc/{child}/environ").as_ref())),
        ("files", home.iter().any(|file| holds(file))),
        ("memory", is_in_memory(child, text)),
    ];
    places.into_iter().filter_map(|(place, has_it)| has_it.then_some(place)).collect()
}

#[tokio::test]
async fn no_child_has_a_secret_in_its_environment_files_or_memory_after_errors_that_echo_them() {
    for is_command in [false, true] {
        let mut provider = RawProvider::start().await;
        let command = format!("command = {}", json!([binary(), "agent", "rpc"]));
        let setup = with_secrets(&provider).config(if is_command { &command } else { "" });
        let gateway = setup.start().await;
        let (caller, mut client) = Caller::leased(&gateway, &gateway.token).await;
        client.handshake().await;
        for api in APIS {
            let session = client.session(json!({"model": format!("{}/m", provider_of(api))})).await;
            for way in WAYS.into_iter().chain(["none"]) {
                client.start_turn(&session, "go").await;
                let serve = async {
                    loop {
                        match (provider.next().await, way) {
                            (call, "none") => {
                                send(call, true, &streamed(api, "hi", Some(CENT)), 999).await
                            }
                            (call, _) => echo(call, api, way).await,
                        }
                    }
                };
                let frames = tokio::select! { frames = client.finish_turn() => frames, () = serve => unreachable!() };
                let frames = json!(frames).to_string();
                assert!(!frames.contains(MARK), "{api:?}, {way}: {frames}");
                if way.ends_with("status") || way.ends_with("event") {
                    assert_has(frames, "wrong key [secret] for [secret]");
                }
            }
        }

        let with_credential = ["environment", "files", "memory"];
        let due = &with_credential[usize::from(!is_command)..];
        assert_eq!(places_with(caller.child, &caller.credential), due);
        for child in process::children(gateway.pid) {
            for part in SECRETS.iter().flat_map(|it| [&it[..8], &it[it.len() - 8..]]) {
                assert_eq!(places_with(child, part), [""; 0], "{part}");
            }
        }
        for secret in SECRETS {
            assert_eq!(crate::runs::common::files_with(&gateway, secret).len(), 0);
            assert!(!gateway.log().contains(secret));
        }
    }
}

#[tokio::test]
async fn secrets_are_masked_however_an_error_quotes_them() {
    let mut provider = RawProvider::start().await;
    let gateway = with_secrets(&provider).start().await;
    let (caller, _lease) = Caller::leased(&gateway, &gateway.token).await;
    for api in APIS {
        for way in WAYS {
            let mut asked = caller.ask(api, way.ends_with("event"));
            echo(asked.arrival(&mut provider).await, api, way).await;
            let response = asked.head().await;
            let seen = format!("{:?}", response.headers()) + &response.text().await.unwrap();
            assert!(!seen.contains(MARK), "{api:?}, {way}: {seen}");
            assert_has(seen, "wrong key [secret]");
        }
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed_and_neither_it_nor_a_cookie_reaches_the_child() {
    let mut provider = RawProvider::start().await;
    let gateway = brokering(provider.address, "").start().await;
    let (caller, _lease) = Caller::leased(&gateway, &gateway.token).await;
    let mut asked = caller.ask(Api::Messages, false);
    let mut call = asked.arrival(&mut provider).await;
    let location = format!("location: http://{}/elsewhere", provider.address);
    call.begin(307, &[&location, "set-cookie: account=ours"]).await;
    call.end().await;
    let response = asked.head().await;
    assert_eq!(response.status(), 307);
    assert!(["location", "set-cookie"].iter().all(|it| !response.headers().contains_key(*it)));
    assert!(provider.is_idle());
}
