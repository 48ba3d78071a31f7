//! `/v1/files`: what goes in comes out.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::time::UNIX_EPOCH;

use super::routes_client::*;
use crate::support::*;

#[tokio::test]
async fn a_file_goes_into_the_project_is_listed_comes_back_and_is_deleted() {
    let gateway = with_files().start().await;
    let alice = User::alice(&gateway);
    assert_eq!(alice.list("").await, (200, json!({"files": [], "nextCursor": null})));
    for length in [0, 1, MIB / 2, 3 * MIB + 17] {
        let (status, entry) = alice.put("a/b/c.bin", noise(length)).await;
        let stored = project_of(&gateway, "alice").join("a/b/c.bin");
        let modified = stored.metadata().unwrap().modified().unwrap().duration_since(UNIX_EPOCH);
        let at = modified.unwrap().as_millis() as u64;
        assert_eq!(status, 200, "{entry}");
        assert_eq!(
            entry,
            json!({"path": "a/b/c.bin", "kind": "file", "size": length, "modifiedAt": at})
        );
        assert_eq!(alice.list("path=a/b/").await.1["files"], json!([entry]));
        assert!(fs::read(stored).unwrap() == noise(length));
        assert!(alice.read("a/b/c.bin").await == noise(length));
    }
    assert_includes(
        &alice.list("").await.1["files"][0],
        &json!({"path": "a", "kind": "directory"}),
    );

    assert_refused(alice.call("GET", "a/b").await, 409, "`a/b` is not a file");
    assert_refused(alice.put("a/b", "x").await, 409, "`a/b` is a folder");
    assert_refused(alice.put("a/b/c.bin/d", "x").await, 409, "needs a folder");
    assert_refused(alice.list("path=a/b/c.bin").await, 409, "file_conflict");
    assert_refused(alice.call("DELETE", "a").await, 409, "not empty");
    for path in ["a/b/c.bin", "a/b"] {
        assert_eq!(alice.call("DELETE", path).await.0, 204);
        assert_refused(alice.call("DELETE", path).await, 404, "unknown_file");
        assert_refused(alice.call("GET", path).await, 404, "does not exist");
    }
    assert_refused(alice.list("path=a/b").await, 404, "unknown_file");
    alice.store("a/d/e", "x").await;
    assert_eq!(alice.call("DELETE", "a?recursive=true").await.0, 204);
    assert_eq!(alice.paths("").await, [""; 0]);
}

#[tokio::test]
async fn names_in_any_script_survive_both_ways() {
    let gateway = with_files().start().await;
    let alice = User::alice(&gateway);
    for (name, plain, exact) in [
        ("Q3 report.csv", "Q3 report.csv", "Q3%20report.csv"),
        ("é e\u{301}.txt", "_ e_.txt", "%C3%A9%20e%CC%81.txt"),
        ("表ع🙂", "___", "%E8%A1%A8%D8%B9%F0%9F%99%82"),
        (r#"a"b\c%41+#?;'"#, "a_b_c_41+#?;'", "a%22b%5Cc%2541%2B%23%3F%3B%27"),
    ] {
        let path = format!("{name}/{name}");
        assert_eq!(alice.put(&encoded(&path), name).await.1["path"], path);
        assert_eq!(fs::read_to_string(project_of(&gateway, "alice").join(&path)).unwrap(), name);
        assert_eq!(alice.paths(&format!("path={}", encoded(name))).await, [&*path]);
        let response = alice.get(&encoded(&path)).await;
        assert_eq!(
            response.headers()["content-disposition"],
            format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{exact}")
        );
        assert_eq!(response.text().await.unwrap(), name);
    }

    // No upload makes such a name, but a tool can.
    assert_refused(alice.put("a%0D%0Ab:%20c", "x").await, 400, "control characters");
    fs::write(project_of(&gateway, "alice").join("a\r\nb: c"), "x").unwrap();
    assert_has(
        alice.get("a%0D%0Ab:%20c").await.headers()["content-disposition"].to_str().unwrap(),
        "\"a__b: c\"",
    );
    assert_eq!(alice.call("DELETE", "a%0D%0Ab:%20c").await.0, 204);
}

#[tokio::test]
async fn a_download_takes_ranges_and_conditions_and_is_never_a_page() {
    let gateway = with_files().start().await;
    let alice = User::alice(&gateway);
    alice.store("a.html", "0123456789").await;
    let head = alice.request("HEAD", "a.html").send().await.unwrap();
    for (name, value) in [
        ("content-length", "10"),
        ("content-type", "application/octet-stream"),
        ("x-content-type-options", "nosniff"),
        ("accept-ranges", "bytes"),
    ] {
        assert_eq!(head.headers()[name], value);
    }
    let tag = head.headers()["etag"].to_str().unwrap();
    let ask = async |headers: &[(&str, &str)]| {
        let request = alice.request("GET", "a.html");
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        let response = request.send().await.unwrap();
        let range = response.headers().get("content-range").map(|it| it.to_str().unwrap());
        let start = format!("{} {}", response.status().as_u16(), range.unwrap_or("-"));
        let text = response.text().await.unwrap();
        format!("{start} {}", if text.starts_with('{') { "problem" } else { &text })
    };
    for (range, expected) in [
        ("bytes=2-4", "206 bytes 2-4/10 234"),
        ("bytes=7-", "206 bytes 7-9/10 789"),
        ("bytes=-2", "206 bytes 8-9/10 89"),
        ("bytes=-20", "206 bytes 0-9/10 0123456789"),
        ("bytes=9-99999999999999999999999", "206 bytes 9-9/10 9"),
        ("bytes=10-", "416 bytes */10 problem"),
        ("bytes=-0", "416 bytes */10 problem"),
        ("bytes=4-2", "200 - 0123456789"),
        ("bytes=0-1,4-5", "200 - 0123456789"),
        ("lines=1-2", "200 - 0123456789"),
    ] {
        assert_eq!(ask(&[("range", range)]).await, expected, "{range}");
    }
    let resume = [("range", "bytes=8-"), ("if-range", tag)];
    assert_eq!(ask(&resume).await, "206 bytes 8-9/10 89");
    assert_eq!(ask(&[("if-none-match", tag)]).await, "304 - ");
    alice.store("a.html", "abcdefghij").await;
    assert_eq!(ask(&resume).await, "200 - abcdefghij");
    assert_eq!(ask(&[("if-none-match", tag)]).await, "200 - abcdefghij");

    alice.store("large", noise(2 * MIB)).await;
    let middle = alice.request("GET", "large").header("range", "bytes=5-1500000").send().await;
    assert!(middle.unwrap().bytes().await.unwrap() == noise(2 * MIB)[5..=1_500_000]);
}

#[tokio::test]
async fn a_replaced_script_stays_executable() {
    let gateway = with_files().start().await;
    let script = project_of(&gateway, "alice").join("run.sh");
    fs::write(&script, "old").unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o4750)).unwrap();
    User::alice(&gateway).store("run.sh", "new").await;
    assert_eq!(script.metadata().unwrap().permissions().mode() & 0o7777, 0o750);
}

#[tokio::test]
async fn pages_cover_a_folder_once_in_order_whatever_its_names() {
    let gateway = with_files().start().await;
    let (alice, project) = (User::alice(&gateway), project_of(&gateway, "alice"));
    for name in [&b"c"[..], b"a", b"d\xfe", b"d\xff", b"b", b"e"] {
        fs::write(project.join(std::ffi::OsStr::from_bytes(name)), name).unwrap();
    }
    let (mut pages, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(after) = cursor {
        let page = alice.list(&format!("limit=2&cursor={after}")).await.1;
        let files = page["files"].as_array().unwrap().iter();
        pages.push(files.map(|it| it["path"].as_str().unwrap()).collect::<Vec<_>>().join(" "));
        cursor = page["nextCursor"].as_str().map(String::from);
    }
    assert_eq!(pages, ["a b", "c d\u{fffd}", "d\u{fffd} e"]);
    for (query, part) in [("limit=0", "limit"), ("limit=1001", "1000"), ("cursor=!", "cursor")] {
        assert_refused(alice.list(query).await, 400, part);
    }
}

#[tokio::test]
async fn neither_a_huge_folder_nor_a_large_file_is_held_in_memory() {
    let gateway = with_files().start().await;
    let (alice, project) = (User::alice(&gateway), project_of(&gateway, "alice"));
    alice.store("first", noise(2 * MIB)).await;
    alice.read("first").await;
    alice.paths("").await;
    // Links are much quicker to make than files. Their names come to 12 MiB.
    let name = |number: usize| format!("{number:0>250}");
    for number in 0..50_000 {
        fs::hard_link(project.join("first"), project.join(name(number))).unwrap();
    }
    let before = process::peak_memory_mib(gateway.pid);
    assert_eq!(alice.paths("limit=2").await, [name(0), name(1)]);
    alice.store("large?cwd=other", vec![7; 48 * MIB]).await;
    assert_eq!(alice.read("large?cwd=other").await.len(), 48 * MIB);
    let growth = process::peak_memory_mib(gateway.pid) - before;
    assert!(growth < 8, "it grew by {growth} MiB");
}

#[tokio::test]
async fn users_projects_and_profiles_see_nothing_of_each_other() {
    let config = "[profiles.plain]\n[profiles.staff]\nfiles = true\nscope = \"staff\"";
    let setup = with_files().config(config).set("server.old_data_profile", "default");
    let gateway = setup.start().await;
    let (alice, bob) = (User::alice(&gateway), User::named(&gateway, "bob").await);
    alice.store("a", "alice's").await;
    assert_eq!((bob.call("GET", "a").await.0, bob.call("DELETE", "a").await.0), (404, 404));
    assert_eq!(bob.paths("").await, [""; 0]);
    bob.store("a", "bob's").await;
    alice.store("a?cwd=/work/x", "in x").await;
    assert_eq!(alice.read("a?cwd=default").await, b"alice's");
    assert_eq!(alice.read("x/a?cwd=work").await, b"in x");

    assert_refused(alice.put("a?profile=plain", "x").await, 403, "files = true");
    let profiles = gateway.read("/v1/me").await["profiles"].take();
    assert_eq!([&profiles[0]["files"], &profiles[1]["files"]], [true, false]);
    assert_refused(alice.list("profile=plain").await, 403, "files = true");
    assert_refused(alice.call("GET", "a?profile=staff").await, 403, "lacks the scope `staff`");
    let token = gateway.token_for("alice", &["--scope", "staff"]).await;
    let staff = User { gateway: &gateway, token };
    assert_eq!(staff.call("GET", "a?profile=staff").await.0, 404);
    assert_eq!(staff.read("a").await, b"alice's");
}

#[tokio::test]
async fn a_listed_page_may_upload_and_read_a_downloads_headers() {
    let origin = "https://app.example.com";
    let gateway = with_files().set("server.allowed_origins", origin).start().await;
    let alice = User::alice(&gateway);
    let from_page = |method| alice.request(method, "a").header("origin", origin);
    let asked = from_page("OPTIONS").header("access-control-request-method", "PUT").send().await;
    assert_has(asked.unwrap().headers()["access-control-allow-methods"].to_str().unwrap(), "PUT");
    let stored = from_page("PUT").body("x").send().await.unwrap();
    for name in ["content-disposition", "content-range", "etag", "accept-ranges"] {
        assert_has(stored.headers()["access-control-expose-headers"].to_str().unwrap(), name);
    }
}

#[tokio::test]
async fn the_audit_log_names_each_file_and_holds_none_of_it() {
    let mut gateway = with_files().start().await;
    let alice = User::alice(&gateway);
    alice.store("a/b?cwd=p", "marker").await;
    alice.call("HEAD", "a/b?cwd=p").await;
    alice.read("a/b?cwd=p").await;
    alice.call("DELETE", "a/b?cwd=p").await;
    gateway.stop().await;
    let log = fs::read_to_string(gateway.data_dir().join("audit.jsonl")).unwrap();
    let lines: Vec<_> = log.lines().filter(|it| it.contains("\"file_")).collect();
    let expected = [
        json!({"event": "file_uploaded", "bytes": 6}),
        json!({"event": "file_downloaded", "bytes": 6, "via": "token"}),
        json!({"event": "file_deleted"}),
    ];
    assert!(lines.len() == expected.len() && !log.contains("marker"), "{log}");
    let common = json!({"subject": "alice", "profile": "default", "cwd": "p", "path": "a/b"});
    for (line, expected) in lines.into_iter().zip(expected) {
        let line = serde_json::from_str(line).unwrap();
        assert_includes(&line, &expected);
        assert_includes(&line, &common);
    }
}
