//! No path leads out of a project, whatever a tool has put there.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{CWD, FileType, Mode, RenameFlags, makedev, mknodat, renameat_with};

use super::routes_client::*;
use crate::support::*;

/// Bob's project, with a file that alice must not reach.
fn outside(gateway: &Gateway) -> PathBuf {
    let project = project_of(gateway, "bob");
    fs::write(project.join("secret"), "bob's").unwrap();
    project
}

#[track_caller]
fn assert_untouched(gateway: &Gateway) {
    let project = project_of(gateway, "bob");
    assert_eq!(fs::read_dir(&project).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(project.join("secret")).unwrap(), "bob's");
}

#[tokio::test]
async fn a_malformed_path_is_refused_by_its_cause() {
    let gateway = with_files().start().await;
    let (alice, secret) = (User::alice(&gateway), outside(&gateway).join("secret"));
    for (path, cause) in [
        ("../a", "`..`"),
        ("a/%2e%2e/%2E%2E/b", "`..`"),
        ("a%2f..%2f..%2fb", "`..`"),
        (secret.to_str().unwrap(), "absolute"),
        (&encoded(secret.to_str().unwrap()), "absolute"),
        (".", "the project itself"),
        ("a%00b", "NUL"),
        ("%ff", "UTF-8"),
        (&"n".repeat(256), "too long"),
        ("a?cwd=../x", "`..`"),
        ("agent?cwd=.jan", "`.jan`"),
    ] {
        for method in ["GET", "PUT", "DELETE"] {
            let reply = alice.begin(method, path, "content-length: 0").await.reply().await;
            assert_refused(reply, 400, cause);
        }
    }
    assert_refused(alice.list("path=..").await, 400, "`..`");
    assert_refused(alice.list("path=/").await, 400, "absolute");
    assert_refused(alice.put("a/", "x").await, 400, "ends in a slash");
    assert_refused(alice.put(&["a"; 65].join("/"), "x").await, 400, "64 names");
    assert_untouched(&gateway);
}

#[tokio::test]
async fn a_link_is_followed_only_within_the_project_and_is_itself_replaced_or_deleted() {
    let gateway = with_files().start().await;
    let (alice, project, out) =
        (User::alice(&gateway), project_of(&gateway, "alice"), outside(&gateway));
    let from_storage = out.strip_prefix(out.ancestors().nth(3).unwrap()).unwrap();
    let climbing = PathBuf::from("../../..").join(from_storage);
    for target in [&out, &climbing] {
        symlink(target, project.join("folder")).unwrap();
        symlink(target.join("secret"), project.join("file")).unwrap();
        assert_eq!(fs::read(project.join("file")).unwrap(), b"bob's");
        assert_eq!(alice.list("").await.1["files"][0]["kind"], "link");
        for (method, path) in [
            ("GET", "file"),
            ("GET", "folder/secret"),
            ("GET", "folder/missing"),
            ("PUT", "folder/secret"),
            ("PUT", "folder/new/file"),
            ("DELETE", "folder/secret"),
        ] {
            assert_refused(alice.call(method, path).await, 403, "leads outside the project");
        }
        assert_refused(alice.list("path=folder").await, 403, "leads outside the project");
        for method in ["GET", "PUT", "DELETE"] {
            assert_refused(alice.call(method, "secret?cwd=default/folder").await, 400, "cwd");
        }
        alice.store("file", "alice's").await;
        fs::create_dir(project.join("tree")).unwrap();
        symlink(&out, project.join("tree/link")).unwrap();
        for name in ["folder", "file", "tree"] {
            assert_eq!(alice.call("DELETE", &format!("{name}?recursive=true")).await.0, 204);
        }
        assert_untouched(&gateway);
    }
    alice.store("charts/1.png", "chart").await;
    symlink("charts/1.png", project.join("latest")).unwrap();
    assert_eq!(alice.read("latest").await, b"chart");
    symlink("loop", project.join("loop")).unwrap();
    assert_refused(alice.call("GET", "loop").await, 409, "a loop of links");
}

#[tokio::test]
async fn a_link_that_is_swapped_in_during_an_upload_leads_nowhere() {
    let gateway = with_files().start().await;
    let (alice, project, out) =
        (User::alice(&gateway), project_of(&gateway, "alice"), outside(&gateway));
    fs::create_dir(project.join("folder")).unwrap();
    for (swapped, path, status) in
        [(project.join("folder"), "folder/secret", 403), (project.clone(), "secret", 400)]
    {
        let mut upload = alice.begin_upload(path, Some(1)).await;
        fs::remove_dir_all(&swapped).unwrap();
        symlink(&out, swapped).unwrap();
        upload.send(b"x").await;
        assert_eq!(upload.reply().await.0, status);
    }
    assert_untouched(&gateway);
}

#[tokio::test]
async fn a_folder_that_keeps_turning_into_a_link_leads_nowhere() {
    let gateway = with_files().start().await;
    let (alice, project) = (User::alice(&gateway), project_of(&gateway, "alice"));
    let (folder, link) = (project.join("folder"), project.join("link"));
    fs::create_dir(&folder).unwrap();
    symlink(outside(&gateway), &link).unwrap();
    let is_over = Arc::new(AtomicBool::new(false));
    let swapping = std::thread::spawn({
        let is_over = is_over.clone();
        move || {
            while !is_over.load(Ordering::Relaxed) {
                renameat_with(CWD, &folder, CWD, &link, RenameFlags::EXCHANGE).unwrap();
            }
        }
    });
    let (mut rounds, mut stored, mut refused) = (0, 0, 0);
    let racing = async {
        while rounds < 50 || stored == 0 || refused == 0 {
            let status = alice.put("folder/secret", "alice's").await.0;
            stored += u32::from(status == 200);
            refused += u32::from(status == 403);
            assert_ne!(alice.get("folder/secret").await.text().await.unwrap(), "bob's");
            alice.call("DELETE", "folder/secret").await;
            rounds += 1;
        }
    };
    soon("both outcomes of the race", racing).await;
    is_over.store(true, Ordering::Relaxed);
    swapping.join().unwrap();
    assert_untouched(&gateway);
}

#[tokio::test]
async fn a_pipe_or_a_device_is_never_opened() {
    let gateway = with_files().start().await;
    let (alice, project) = (User::alice(&gateway), project_of(&gateway, "alice"));
    let (odd, endless_zeros) = (project.join("odd"), makedev(1, 5));
    for kind in [FileType::Fifo, FileType::Socket, FileType::CharacterDevice] {
        if let Err(error) = mknodat(CWD, &odd, kind, Mode::RWXU, endless_zeros) {
            assert_eq!(kind, FileType::CharacterDevice, "only that needs root: {error}");
            continue;
        }
        assert_includes(&alice.list("").await.1["files"][0], &json!({"kind": "other", "size": 0}));
        assert_refused(alice.call("GET", "odd").await, 409, "is not a file");
        assert_refused(alice.list("path=odd").await, 409, "needs a folder");
        assert_refused(alice.put("odd/a", "x").await, 409, "needs a folder");
        assert_refused(alice.list("cwd=default/odd").await, 400, "is not a folder");
        alice.store("odd", "a file").await;
        assert_eq!(alice.read("odd").await, b"a file");
        fs::remove_file(&odd).unwrap();
    }
}

#[tokio::test]
async fn no_upload_makes_jan_agent_and_one_that_a_tool_made_can_be_deleted() {
    let gateway = with_files().start().await;
    let alice = User::alice(&gateway);
    for path in [".jan/agent", ".jan//agent/agent.toml", "inner/.JAN/Agent/x"] {
        assert_refused(alice.put(path, "x").await, 400, ".jan/agent");
    }
    fs::create_dir_all(project_of(&gateway, "alice").join(".jan/agent/x")).unwrap();
    let mut client = gateway.connect().await;
    client.handshake().await;
    assert_has(client.err("session/start", json!({})).await, ".jan/agent");
    assert_eq!(alice.call("DELETE", ".jan?recursive=true").await.0, 204);
    client.session(json!({})).await;
}
