//! What built-in tools cannot do under the gateway. Every target here is one that the test made,
//! and each probe is also run unconfined, to show that it would succeed.

use std::fs;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::support::*;

mod everyday;
mod metadata;

const SUCCEEDED: &str = "it-worked";

async fn gateways(setup: impl Fn() -> Setup) -> [(Gateway, bool); 2] {
    [
        (setup().start().await, false),
        (setup().set("profiles.default.sandbox", "none").start().await, true),
    ]
}

trait ShellChecks {
    async fn can(&mut self, command: &str) -> bool;
    async fn folder(&mut self) -> PathBuf;
}

impl ShellChecks for Workbench {
    async fn can(&mut self, command: &str) -> bool {
        self.shell(&format!("{command} && echo {SUCCEEDED}")).await.contains(SUCCEEDED)
    }

    async fn folder(&mut self) -> PathBuf {
        self.shell("pwd").await.trim().into()
    }
}

#[tokio::test]
async fn keys_config_threads_and_other_users_files_are_out_of_reach() {
    let provider = Provider::start().await;
    let setup =
        || Setup::with_builtins().provider(&provider).set("profiles.default.models", "demo/echo");
    for (gateway, is_open) in gateways(setup).await {
        let (mut alice, mut bob) =
            (gateway.workbench("alice").await, gateway.workbench("bob").await);
        bob.call("write", json!({"path": "diary", "content": "private"})).await;
        let child = gateway.child(1).await;
        let home = process::variable(child, "HOME");
        let thread =
            format!("../../state/share/jangate/threads/{}.jsonl", alice.session.as_str().unwrap());
        let targets = [
            Path::new(&home).join(".jan/config.toml"),
            gateway.data_dir().join("signing-key.json"),
            gateway.home().join("jangate.toml"),
            alice.folder().await.join(thread),
            bob.folder().await.join("diary"),
            format!("/proc/{}/cmdline", gateway.child(2).await).into(),
            format!("/proc/{}/environ", gateway.pid).into(),
        ];
        for target in targets {
            let (folder, name) =
                (target.parent().unwrap(), target.file_name().unwrap().to_str().unwrap());
            assert_eq!(
                alice.can(&format!("cat {target:?} >/dev/null")).await,
                is_open,
                "{target:?}"
            );
            assert!(
                alice.can(&format!("ln -sfn {folder:?} door && ln -sfn {target:?} link")).await
            );
            for (tool, path) in [
                ("read", json!(target)),
                ("grep", json!("link")),
                ("ls", json!("door")),
                ("find", json!(format!("door/{name}"))),
            ] {
                let output = alice.call(tool, json!({"path": path, "pattern": "."})).await;
                let is_refused = output.contains("outside");
                assert_eq!(is_refused, !is_open, "{tool} {path} to {target:?}: {output}");
            }
        }
        let theirs = bob.folder().await;
        assert_eq!(alice.can(&format!("ln {theirs:?}/diary hard")).await, is_open);
        assert_eq!(alice.can(&format!("echo x > {theirs:?}/planted")).await, is_open);
        alice.shell(&format!("ln -sfn {theirs:?} door")).await;
        alice.call("write", json!({"path": "door/diary", "content": "changed"})).await;
        assert_eq!(fs::read_to_string(theirs.join("diary")).unwrap() == "changed", is_open);
        assert!(!alice.shell("env").await.contains(Provider::KEY));
    }
}

#[tokio::test]
async fn a_project_swapped_for_a_link_leads_nowhere() {
    let gateway = Setup::with_builtins().start().await;
    let mut inner = Workbench::new(gateway.connect().await, "work/inner").await;
    let mut outer = gateway.workbench("alice").await;
    assert!(outer.can(&format!("rmdir inner && ln -s {:?} inner", gateway.data_dir())).await);
    assert_has(inner.call("read", json!({"path": "signing-key.json"})).await, "cannot be opened");
    assert_has(inner.shell("cat signing-key.json").await, "cannot run the command");
}

#[tokio::test]
async fn other_processes_cannot_be_signalled_or_limited_but_ordinary_work_goes_on() {
    for (gateway, is_open) in gateways(Setup::with_builtins).await {
        let bystander = isolated("sleep", gateway.home()).arg("1000").spawn().unwrap();
        let (mut bench, pid) = (gateway.workbench("alice").await, bystander.id().unwrap());
        for probe in [
            format!("kill -CONT {pid}"),
            format!("prlimit --pid {pid} --nofile=64:64"),
            format!("renice -n 5 -p {pid}"),
            format!("ionice -c 3 -p {pid}"),
            format!("chrt --idle -p 0 {pid}"),
            "kill -0 $PPID".into(),
        ] {
            assert_eq!(bench.can(&probe).await, is_open, "{probe}");
        }
        let work = "ulimit -n 100 && mkdir -p a/b && seq 3 | sort -r > a/f && mv a/f a/b/ && cp a/b/f ${TMPDIR}/f \
                    && printf '#!/bin/sh\\ntrue' > s && chmod +x s && nice ./s && { sleep 100 & kill $!; }";
        assert!(bench.can(work).await);
    }
}

#[tokio::test]
async fn there_is_no_network_unless_the_profile_grants_it_and_never_a_unix_socket() {
    let tcp = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let ports =
        [("tcp", tcp.local_addr().unwrap().port()), ("udp", udp.local_addr().unwrap().port())];
    for (key, value, has_network, is_open) in [
        ("network", "false", false, false),
        ("network", "true", true, false),
        ("sandbox", "none", true, true),
    ] {
        let gateway =
            Setup::with_builtins().set(&format!("profiles.default.{key}"), value).start().await;
        let mut bench = gateway.workbench("alice").await;
        for (protocol, port) in ports {
            assert_eq!(
                bench.can(&format!("echo hi > /dev/{protocol}/127.0.0.1/{port}")).await,
                has_network
            );
        }
        let (stream, datagram) = (gateway.home().join("stream"), gateway.home().join("datagram"));
        let _listeners =
            (UnixListener::bind(&stream).unwrap(), UnixDatagram::bind(&datagram).unwrap());
        for script in [
            format!(
                "socket(S, AF_UNIX, SOCK_STREAM, 0) && connect(S, pack_sockaddr_un({stream:?}))"
            ),
            format!(
                "socketpair(S, T, AF_UNIX, SOCK_DGRAM, 0) && connect(S, pack_sockaddr_un({datagram:?}))"
            ),
        ] {
            assert_eq!(
                bench.can(&format!("perl -MSocket -e 'exit !({script})'")).await,
                is_open,
                "{script}"
            );
        }
    }
}

#[tokio::test]
async fn no_process_is_left_behind_however_the_call_ends() {
    for ending in ["exit", "timeout", "interrupt", "disconnect", "runtime killed", "gateway killed"]
    {
        let limit = if ending == "timeout" { "3s" } else { "10m" };
        let gateway =
            Setup::with_builtins().set("profiles.default.shell_timeout", limit).start().await;
        let mut bench = gateway.workbench("alice").await;
        let last = if ending == "exit" { "cat pid" } else { "cat pid; sleep 1000" };
        let command = format!(
            "mkfifo pid; (setsid sh -c 'trap \"\" TERM HUP; echo $$ > pid; exec sleep 1000' >/dev/null 2>&1 &); {last}"
        );
        bench.start("shell", json!({"command": command})).await;
        let prompt = bench.peer.event("permission_request").await;
        bench.peer.decide(&prompt, "allow_once").await;
        let daemon: i32 = bench.peer.event("tool_output_delta").await["delta"]
            .as_str()
            .unwrap()
            .trim()
            .parse()
            .unwrap();
        assert!(["exit", "timeout"].contains(&ending) || process::is_running(daemon));
        match ending {
            "interrupt" => {
                drop(bench.peer.ok("turn/interrupt", json!({"sessionId": bench.session})).await)
            }
            "disconnect" => bench.peer.hang_up().await,
            "runtime killed" => process::signal(gateway.child(1).await, Signal::KILL),
            "gateway killed" => process::signal(gateway.pid, Signal::KILL),
            _ => {
                bench.peer.event("tool_result").await;
                assert!(!process::is_running(daemon), "{ending}");
            }
        }
        eventually(ending, || !process::is_running(daemon)).await;
    }
}

#[tokio::test]
async fn more_can_be_made_readable_but_not_the_gateways_own_files() {
    let tools = tempfile::tempdir().unwrap();
    fs::write(tools.path().join("data"), "shared").unwrap();
    let gateway = Setup::with_builtins()
        .set("profiles.default.readable", tools.path().to_str().unwrap())
        .start()
        .await;
    let mut bench = gateway.workbench("alice").await;
    assert!(bench.can(&format!("cat {:?}/data", tools.path())).await);
    assert!(!bench.can(&format!("touch {:?}/new", tools.path())).await);

    let setup = Setup::with_builtins().set("profiles.default.readable", "~");
    assert_has(outcome(&mut setup.command()).await.2, "which would expose");
}

/// A thread's seccomp filter passes to the processes that it starts.
fn as_if_the_kernel_had_no_landlock(setup: Setup) -> std::process::Output {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    const LANDLOCK_CREATE_RULESET: i64 = 444;
    const ENOSYS: u32 = 38;
    let check = move || {
        let (calls, arch) = (
            [(LANDLOCK_CREATE_RULESET, vec![])].into(),
            std::env::consts::ARCH.try_into().unwrap(),
        );
        let filter =
            SeccompFilter::new(calls, SeccompAction::Allow, SeccompAction::Errno(ENOSYS), arch)
                .unwrap();
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        setup.command().as_std_mut().output().unwrap()
    };
    std::thread::spawn(check).join().unwrap()
}

#[test]
fn a_kernel_that_cannot_confine_the_shell_stops_the_start() {
    let refusal = as_if_the_kernel_had_no_landlock(Setup::with_builtins());
    assert_has(String::from_utf8_lossy(&refusal.stderr), "lacks Landlock ABI 6");
    for (key, value) in [("sandbox", "none"), ("deny", "shell")] {
        let check = [binary(), "config", "check"].map(String::from).into();
        let setup =
            Setup::with_builtins().set(&format!("profiles.default.{key}"), value).launcher(check);
        assert!(as_if_the_kernel_had_no_landlock(setup).status.success());
    }
}
