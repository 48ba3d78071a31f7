//! Transfers that are too large, too many, cut or revoked.

use std::fs;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use rustix::process::Signal;

use super::routes_client::*;
use crate::runs::common::files;
use crate::support::*;

#[tokio::test]
async fn a_file_over_the_limit_is_refused_before_it_is_read_or_as_it_passes() {
    let gateway = with_files().set("limits.max_file", "1MiB").start().await;
    let alice = User::alice(&gateway);
    alice.store("a", noise(MIB)).await;
    for expect in ["", "expect: 100-continue\r\n"] {
        let headers = format!("{expect}content-length: {}", MIB + 1);
        let reply = alice.begin("PUT", "a", &headers).await.reply().await;
        assert_refused(reply, 413, "1048576 bytes, which is limits.max_file");
    }
    let mut chunked = alice.begin_upload("a", None).await;
    chunked.send_chunk(&vec![0; MIB + 1]).await;
    assert_refused(chunked.reply().await, 413, "limits.max_file");

    // Many clients read nothing until they have sent everything.
    let mut eager = alice.begin("PUT", "a", &format!("content-length: {}", 16 * MIB)).await;
    eager.send(&vec![0; 16 * MIB]).await;
    assert_refused(eager.reply().await, 413, "limits.max_file");
    assert!(alice.read("a").await == noise(MIB));

    let mut exact = alice.begin_upload("a", None).await;
    exact.send_chunk(&vec![1; MIB]).await;
    exact.send_chunk(b"").await;
    assert_eq!(exact.reply().await.1["size"], MIB);
}

#[track_caller]
fn assert_only_the_old_file(gateway: &Gateway) {
    let project = project_of(gateway, "alice");
    assert_eq!(files(&folder_of(gateway, "alice")), [project.join("a")]);
    assert_eq!(fs::read_dir(&project).unwrap().count(), 1);
    assert_eq!(fs::read(project.join("a")).unwrap(), b"old");
}

/// One over `a` and one into new folders, each with a part on the disk.
async fn half_done(alice: &User<'_>) -> Vec<RawRequest> {
    let mut uploads = Vec::new();
    for (path, length) in [("a", Some(4 * MIB)), ("new/folder/b", None)] {
        let mut upload = alice.begin_upload(path, length).await;
        upload.send_chunk(&noise(2 * MIB)).await;
        uploads.push(upload);
    }
    let written = || open_files(alice.gateway, "alice").into_iter().filter(|it| *it > 0).count();
    eventually("both to be partly written", || written() == 2).await;
    uploads
}

#[tokio::test]
async fn a_cut_upload_or_a_killed_gateway_leaves_the_old_file_and_nothing_else() {
    let mut gateway = with_files().start().await;
    let alice = User::alice(&gateway);
    alice.store("a", "old").await;
    let uploads = half_done(&alice).await;
    assert_eq!(alice.read("a").await, b"old");
    drop(uploads);
    eventually("the drafts to go", || open_files(&gateway, "alice").is_empty()).await;
    assert_only_the_old_file(&gateway);

    let _uploads = half_done(&alice).await;
    gateway.kill().await;
    assert_only_the_old_file(&gateway);
}

#[tokio::test]
async fn a_stalled_upload_is_ended() {
    let gateway = with_files().set("limits.stall_timeout", "1s").start().await;
    let alice = User::alice(&gateway);
    fs::write(project_of(&gateway, "alice").join("a"), "old").unwrap();
    let mut upload = alice.begin_upload("a", Some(MIB)).await;
    upload.send(b"new").await;
    assert_refused(upload.reply().await, 408, "stopped arriving");
    assert_only_the_old_file(&gateway);
}

/// From now on, what this thread starts cannot make a file without a name.
fn as_if_on_nfs() {
    use seccompiler::*;
    const OPENAT: i64 = if cfg!(target_arch = "x86_64") { 257 } else { 56 };
    const EOPNOTSUPP: u32 = 95;
    let flag = u64::from(rustix::fs::OFlags::TMPFILE.bits());
    let has_flag =
        SeccompCondition::new(2, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(flag), flag);
    let calls = [(OPENAT, vec![SeccompRule::new(vec![has_flag.unwrap()]).unwrap()])].into();
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter =
        SeccompFilter::new(calls, SeccompAction::Allow, SeccompAction::Errno(EOPNOTSUPP), arch);
    apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

#[test]
fn where_a_draft_needs_a_name_a_cut_removes_it_and_a_later_upload_removes_a_killed_gateways() {
    let test = async || {
        let mut gateway = with_files().restartable().start().await;
        let (alice, drafts) = (User::alice(&gateway), folder_of(&gateway, "alice").join("state"));
        alice.store("a", "older").await;
        alice.store("a", "old").await;
        drop(half_done(&alice).await);
        eventually("the drafts to go", || files(&drafts).is_empty()).await;
        assert_only_the_old_file(&gateway);

        let _uploads = half_done(&alice).await;
        gateway.crash_and_restart().await;
        let [abandoned, recent] = &files(&drafts)[..] else { panic!("two drafts are left") };
        let long_ago = SystemTime::now() - Duration::from_secs(2 * 60 * 60);
        fs::File::open(abandoned).unwrap().set_modified(long_ago).unwrap();
        User::alice(&gateway).store("b", "x").await;
        assert_eq!(files(&drafts), std::slice::from_ref(recent));
    };
    let run = || {
        as_if_on_nfs();
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(test());
    };
    std::thread::scope(|scope| scope.spawn(run).join()).unwrap();
}

#[tokio::test]
async fn a_user_over_the_disk_limit_can_read_shrink_and_delete_and_others_notice_nothing() {
    let gateway = with_files().set("limits.disk", "4MiB").start().await;
    let alice = User::alice(&gateway);
    alice.store("a", noise(3 * MIB)).await;
    alice.store("a", noise(3 * MIB + 1)).await;
    let announced = format!("content-length: {}", 2 * MIB);
    let reply = alice.begin("PUT", "b?cwd=other", &announced).await.reply().await;
    assert_eq!(reply.1["kind"], "quota_exceeded");
    assert_refused(reply, 429, "limits.disk");
    let mut chunked = alice.begin_upload("b", None).await;
    chunked.send_chunk(&noise(MIB)).await;
    assert_refused(chunked.reply().await, 429, "limits.disk");

    // A tool takes the room while an upload is under way.
    let mut overtaken = alice.begin_upload("b", Some(1)).await;
    fs::write(project_of(&gateway, "alice").join("by a tool"), noise(5 * MIB)).unwrap();
    overtaken.send(b"x").await;
    assert_refused(overtaken.reply().await, 429, "limits.disk");
    assert_refused(alice.put("empty", "").await, 429, "limits.disk");
    User::named(&gateway, "bob").await.store("a", noise(3 * MIB)).await;

    assert_eq!(alice.paths("").await, ["a", "by a tool"]);
    assert!(alice.read("by%20a%20tool").await == noise(5 * MIB));
    alice.store("a", "smaller").await;
    assert_eq!(alice.call("DELETE", "by%20a%20tool").await.0, 204);
    alice.store("b", noise(3 * MIB)).await;
}

#[tokio::test]
async fn parallel_uploads_share_the_room_that_is_left() {
    let gateway = with_files().set("limits.disk", "4MiB").start().await;
    let alice = User::alice(&gateway);
    let first = alice.begin_upload("first", Some(3 * MIB)).await;
    assert_refused(alice.put("second", noise(2 * MIB)).await, 429, "limits.disk");
    drop(first);
    eventually("its room to be free", || open_files(&gateway, "alice").is_empty()).await;

    let paths = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let uploads = join_all(paths.map(|path| alice.begin_upload(path, None))).await;
    let statuses = join_all(uploads.into_iter().map(async |mut upload| {
        upload.send_chunk(&vec![1; MIB]).await;
        upload.send_chunk(b"").await;
        upload.reply().await.0
    }))
    .await;
    let stored = statuses.iter().filter(|it| **it == 200).count();
    assert!((1..=3).contains(&stored), "{statuses:?}");
    assert_eq!(statuses.iter().filter(|it| **it == 429).count(), paths.len() - stored);
    assert_eq!(alice.paths("").await.len(), stored);
}

#[tokio::test]
async fn a_user_has_sixteen_transfers_at_a_time() {
    let gateway = with_files().start().await;
    let alice = User::alice(&gateway);
    fs::File::create(project_of(&gateway, "alice").join("huge")).unwrap().set_len(1 << 40).unwrap();
    let download = alice.get("huge").await;
    let _uploads = join_all((0..15).map(|_| alice.begin_upload("a", Some(1)))).await;
    let refusal = alice.put("b", "x").await;
    assert_eq!(refusal.1["kind"], "rate_limited");
    assert_refused(refusal, 429, "16 requests");
    User::named(&gateway, "bob").await.store("b", "x").await;
    drop(download);
    alice.store("b", "x").await;
}

#[tokio::test]
async fn a_revocation_ends_the_transfers_that_are_under_way() {
    let gateway = with_files().with_admin().start().await;
    let (alice, project) = (User::alice(&gateway), project_of(&gateway, "alice"));
    fs::File::create(project.join("huge")).unwrap().set_len(1 << 40).unwrap();
    let mut download = alice.get("huge").await;
    let mut upload = alice.begin_upload("a", Some(2)).await;
    gateway.admin(&["revoke", "--subject", "alice"]).await;
    assert_refused(upload.reply().await, 401, "revoked");
    soon("the cut", async { while download.chunk().await.is_ok_and(|it| it.is_some()) {} }).await;
    assert!(!project.join("a").exists());
}

#[tokio::test]
async fn a_file_that_shrinks_cuts_its_download() {
    let gateway = with_files().start().await;
    let file = fs::File::create(project_of(&gateway, "alice").join("a")).unwrap();
    file.set_len(256 * MIB as u64).unwrap();
    let download = User::alice(&gateway).get("a").await;
    file.set_len(0).unwrap();
    assert!(soon("the cut", download.bytes()).await.is_err());
}

#[tokio::test]
async fn a_drain_waits_for_an_upload() {
    let mut gateway = with_files().start().await;
    let alice = User::alice(&gateway);
    let mut upload = alice.begin_upload("a", Some(1)).await;
    process::signal(gateway.pid, Signal::TERM);
    gateway.logged(1, "draining").await;
    assert_eq!(alice.paths("").await, [""; 0]);
    upload.send(b"x").await;
    assert_eq!(upload.reply().await.0, 200);
    assert!(gateway.exited().await.success());
}
