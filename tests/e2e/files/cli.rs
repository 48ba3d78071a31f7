//! `jangate files`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::process::Command;

use super::routes_client::*;
use crate::support::*;

fn files(gateway: &Gateway, args: &[&str]) -> Command {
    let mut command = jangate(gateway.home());
    command.args(["files", "--token", &gateway.token]).args(args);
    command
}

async fn ok(gateway: &Gateway, args: &[&str]) -> String {
    let (code, stdout, stderr) = outcome(&mut files(gateway, args)).await;
    assert_eq!((code, &*stderr), (0, ""), "{args:?}");
    stdout
}

async fn fails(gateway: &Gateway, args: &[&str], part: &str) {
    let (code, _, stderr) = outcome(&mut files(gateway, args)).await;
    assert_eq!(code, 1, "{args:?}: {stderr}");
    assert_has(stderr, part);
}

#[tokio::test]
async fn a_file_is_put_listed_got_and_removed() {
    let gateway = with_files().start().await;
    let (home, name) = (gateway.home(), "résumé 表 #1?%41.csv");
    fs::write(home.join(name), noise(MIB + 1)).unwrap();
    assert_eq!(ok(&gateway, &["put", name]).await, format!("{name}\n"));
    assert_eq!(ok(&gateway, &["put", name, "in/"]).await, format!("in/{name}\n"));
    let entry = ok(&gateway, &["put", name, "x", "--cwd", "p", "--json"]).await;
    assert_includes(&serde_json::from_str(&entry).unwrap(), &json!({"path": "x", "size": MIB + 1}));
    assert!(User::alice(&gateway).read("x?cwd=p").await == noise(MIB + 1));
    let row = ok(&gateway, &["ls", "in"]).await.lines().nth(1).unwrap().to_owned();
    assert!(
        row.starts_with("file  1048577  2") && row.ends_with(&format!("Z  in/{name}")),
        "{row}"
    );

    fs::remove_file(home.join(name)).unwrap();
    fs::create_dir(home.join("out")).unwrap();
    fs::write(home.join("private"), "old").unwrap();
    fs::set_permissions(home.join("private"), fs::Permissions::from_mode(0o600)).unwrap();
    symlink("private", home.join("link")).unwrap();
    let remote = format!("in/{name}");
    for (local, saved) in
        [(&[][..], name), (&["out"], &format!("out/{name}")), (&["link"], "private")]
    {
        ok(&gateway, &[&["get", &*remote][..], local].concat()).await;
        assert!(fs::read(home.join(saved)).unwrap() == noise(MIB + 1), "{saved}");
    }
    assert_eq!(home.join("private").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    fails(&gateway, &["rm", "in"], "not empty").await;
    ok(&gateway, &["rm", "-r", "in", name]).await;
    assert_eq!(User::alice(&gateway).paths("").await, [""; 0]);
}

#[tokio::test]
async fn it_reads_and_writes_pipes_and_lists_every_page_as_plain_text() {
    let gateway = with_files().start().await;
    let mut put = files(&gateway, &["put", "-", "a"]).stdin(Stdio::piped()).spawn().unwrap();
    put.stdin.take().unwrap().write_all(b"piped\x1b").await.unwrap();
    assert!(soon("the upload", put.wait()).await.unwrap().success());
    for local in ["-", "/dev/stdout"] {
        assert_eq!(ok(&gateway, &["get", "a", local]).await, "piped\x1b");
    }
    let project = project_of(&gateway, "alice");
    for number in 0..1500 {
        fs::hard_link(project.join("a"), project.join(format!("{number}\x1b[2J\n"))).unwrap();
    }
    let table = ok(&gateway, &["ls"]).await;
    assert!(table.lines().count() == 1502 && !table.contains('\x1b'));
    let list: Value = serde_json::from_str(&ok(&gateway, &["ls", "--json"]).await).unwrap();
    assert_eq!(list["files"].as_array().unwrap().len(), 1501);
    ok(&gateway, &["rm", "7\x1b[2J\n"]).await;
}

#[tokio::test]
async fn a_failure_names_its_cause() {
    let gateway = with_files().set("limits.max_file", "1MiB").start().await;
    fs::File::create(gateway.home().join("huge")).unwrap().set_len(1 << 40).unwrap();
    User::alice(&gateway).store("a", "x").await;
    for (args, part) in [
        (&["put", "huge"][..], "limits.max_file"),
        (&["put", "/dev/zero", "endless"], "limits.max_file"),
        (&["put", "missing"], "cannot read missing"),
        (&["put", ".local"], "it is a folder"),
        (&["put", "-"], "give the name"),
        (&["get", "missing"], "`missing` does not exist"),
        (&["get", "a", "nowhere/"], "there is no folder"),
        (&["rm", "b/../a"], "`..`"),
        (&["rm", "-r", "."], "names no file"),
        (&["ls", "--profile", "none"], "there is no profile `none`"),
    ] {
        fails(&gateway, args, part).await;
    }
    assert!(!gateway.home().join("missing").exists());
}

/// Stands in for a gateway that sends half of a file, and then nothing.
async fn half_a_download(listener: &TcpListener) -> tokio::net::TcpStream {
    let (mut stream, mut head) = (soon("the request", listener.accept()).await.unwrap().0, vec![]);
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap());
    }
    stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\n12345").await.unwrap();
    stream
}

#[tokio::test]
async fn a_get_shows_progress_on_a_terminal_and_if_cut_or_killed_leaves_the_old_file() {
    let (home, listener) =
        (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    fs::write(home.path().join("a"), "old").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let get = format!("exec '{}' files get a --url {url} --token t", binary());
    for is_killed in [false, true] {
        let mut terminal = isolated("script", home.path());
        terminal.args(["-qec", &get, "/dev/null"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut terminal = terminal.spawn().unwrap();
        let (mut screen, mut shown) = (terminal.stdout.take().unwrap(), Vec::new());
        let download = half_a_download(&listener).await;
        while !shown.ends_with(b"5 B of 10 B (50%)") {
            shown.push(soon("the progress", screen.read_u8()).await.unwrap());
        }
        if is_killed {
            process::signal(process::children(terminal.id().unwrap() as i32)[0], Signal::KILL);
        }
        drop(download);
        soon("its end", screen.read_to_end(&mut shown)).await.unwrap();
        assert!(!terminal.wait().await.unwrap().success());
        let says_why =
            String::from_utf8_lossy(&shown).contains("a is not saved: the download was cut off");
        assert_eq!(says_why, !is_killed);
        assert_eq!(fs::read_dir(home.path()).unwrap().count(), 1);
        assert_eq!(fs::read(home.path().join("a")).unwrap(), b"old");
    }
}
