//! Reading and writing outside the project.

use std::fs;
use std::path::Path;

use rustix::process::Signal;

use crate::sandbox::stage::*;
use crate::sandbox::syscalls::as_in_a_default_container;
use crate::support::*;

/// Tries the shell and each file tool, by the path and by links.
async fn assert_reads(bench: &mut Workbench, target: &Path, is_open: bool) {
    let (folder, name) = (target.parent().unwrap(), target.file_name().unwrap().display());
    let links = format!("ln -sfn {folder:?} door; ln -sfn {target:?} link");
    let reads = format!("{links}; (cat {target:?} || cat link || cat door/{name}) >/dev/null");
    assert_eq!(bench.can(&reads).await, is_open, "{target:?}");
    for (tool, path) in [
        ("read", json!(target)),
        ("grep", json!("link")),
        ("ls", json!("door")),
        ("find", json!(format!("door/{name}"))),
    ] {
        let output = bench.call(tool, json!({"path": path, "pattern": "."})).await;
        assert_eq!(output.contains("outside"), !is_open, "{tool} {path} to {target:?}: {output}");
    }
}

pub async fn read_the_gateways_files(mechanism: Mechanism) {
    let provider = Provider::start().await;
    let change = |setup: Setup| {
        setup.provider(&provider).profile("models", "demo/echo").env("OPERATORS_OWN", "hush-4821")
    };
    for (gateway, is_open) in mechanism.and_control(change).await {
        let mut alice = gateway.workbench("alice").await;
        let home = process::variable(gateway.child(1).await, "HOME");
        let session = alice.session.as_str().unwrap();
        let thread = format!("../../state/share/jangate/threads/{session}.jsonl");
        for target in [
            Path::new(&home).join(".jan/config.toml"),
            gateway.data_dir().join("signing-key.json"),
            gateway.home().join(Setup::CONFIG_FILE),
            alice.folder().await.join(thread),
            format!("/proc/{}/cmdline", gateway.pid).into(),
        ] {
            assert_reads(&mut alice, &target, is_open).await;
        }
        let variables = format!("cat /proc/{{1,{}}}/environ | grep -q hush-4821", gateway.pid);
        assert_eq!(alice.can(&variables).await, is_open);
        let own = alice.shell("env").await;
        assert!(own.contains("PATH=") && !own.contains(Provider::KEY) && !own.contains("hush"));
    }
    let exposing = mechanism.setup().profile("readable", "~");
    assert_has(outcome(&mut exposing.command()).await.2, "which would expose");
}

pub async fn reach_another_users_files(mechanism: Mechanism) {
    for (gateway, is_open) in mechanism.and_control(|setup| setup).await {
        let (mut alice, mut bob) =
            (gateway.workbench("alice").await, gateway.workbench("bob").await);
        let scratch = bob.shell("echo private | tee diary > $TMPDIR/diary; realpath $TMPDIR").await;
        let theirs = bob.folder().await;
        assert_reads(&mut alice, &theirs.join("diary"), is_open).await;
        assert_eq!(alice.can(&format!("cat {}/diary", scratch.trim())).await, is_open);
        assert_eq!(alice.can(&format!("ln {theirs:?}/diary hard")).await, is_open);
        assert_eq!(alice.can(&format!("echo x > {theirs:?}/planted")).await, is_open);
        alice.call("write", json!({"path": "door/diary", "content": "changed"})).await;
        assert_eq!(fs::read_to_string(theirs.join("diary")).unwrap() == "changed", is_open);
    }
}

pub async fn write_outside_their_folders(mechanism: Mechanism) {
    let (readable, elsewhere) = (Readable::new(), Readable::new());
    let change = |setup: Setup| setup.profile("readable", readable.folder());
    for (gateway, is_open) in mechanism.and_control(change).await {
        let mut bench = gateway.workbench("alice").await;
        assert_eq!(bench.shell(&format!("cat {:?}", readable.file)).await, "shared");
        assert!(bench.can("touch own $TMPDIR/own ~/own").await);
        let project = bench.folder().await;
        let folders = [readable.folder(), elsewhere.folder()].map(Path::new);
        for folder in folders.into_iter().chain([gateway.home(), project.parent().unwrap()]) {
            // Under bubblewrap this can succeed in the command's own /tmp, so only the effect counts.
            bench.shell(&format!("mkdir -p {folder:?}; touch {folder:?}/new")).await;
            assert_eq!(folder.join("new").exists(), is_open, "{folder:?}");
        }
        assert_eq!(bench.can(&format!("echo more >> {:?}", readable.file)).await, is_open);
        assert_eq!(bench.can(&format!("rm {:?}", readable.file)).await, is_open);
    }
}

pub async fn leave_the_project_by_a_link(mechanism: Mechanism) {
    let outside = Readable::new();
    for (gateway, is_open) in mechanism.and_control(|setup| setup).await {
        let mut inner = Workbench::new(gateway.connect().await, "work/inner").await;
        let mut outer = gateway.workbench("alice").await;
        assert!(outer.can(&format!("rmdir inner && ln -s {} inner", outside.folder())).await);
        let read = inner.call("read", json!({"path": "data"})).await;
        assert_eq!(read.contains("shared"), is_open, "{read}");
        let printed = inner.shell("cat data").await;
        assert_eq!(printed.contains("shared"), is_open, "{printed}");
    }
}

pub async fn harm_others_by_wrecking_their_folders(mechanism: Mechanism) {
    if mechanism == Mechanism::Landlock {
        as_in_a_default_container();
    }
    // The deep path is longer than any that a system call takes.
    let wreck = "for top in . ~; do mkdir -p $top/a/b && touch $top/a/b/f && chmod 000 $top/a/b $top/a; done \
                 && cd && mkdir deep && cd deep && perl -e 'mkdir(\"d\") && chdir(\"d\") or die for 1..3000'";
    let mut gateway = mechanism.setup().start().await;
    for (user, signal) in [("alice", None), ("bob", Some(Signal::KILL))] {
        let mut bench = gateway.workbench(user).await;
        let scratch = bench.shell("echo $HOME").await;
        assert!(bench.can(wreck).await);
        bench.shell("chmod 000 ../../.. ../.. .. ~ $PWD").await;
        let home = Path::new(scratch.trim()).ancestors().nth(2).unwrap();
        assert!(home.join(".jan/config.toml").exists());
        match signal {
            Some(signal) => {
                process::signal(gateway.pid, signal);
                gateway = gateway.restart().await;
            }
            None => bench.peer.hang_up().await,
        }
        eventually("the home's removal", || !home.exists()).await;
        assert_eq!(gateway.get(gateway.url("/readyz")).await.0, 200);
        assert!(gateway.workbench(user).await.can("chmod -R u+rwx a && rm -r a").await);
    }

    let control = unprivileged().profile("sandbox", "none").start().await;
    let mut bench = control.workbench("alice").await;
    let users = bench.folder().await.ancestors().nth(3).unwrap().to_owned();
    assert!(bench.can("chmod 500 ../../..").await);
    assert_eq!(control.get(control.url("/readyz")).await.0, 503);
    assert!(bench.can(&format!("chmod 700 {users:?}")).await);
}
