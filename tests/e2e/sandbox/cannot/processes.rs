//! Other processes, and what the kernel shares between them.

use std::path::Path;

use rustix::process::Signal;

use crate::sandbox::stage::*;
use crate::sandbox::syscalls::*;
use crate::support::*;

pub async fn see_or_signal_other_processes(mechanism: Mechanism) {
    for (gateway, is_open) in mechanism.and_control(|setup| setup).await {
        let bystander = gateway.setup().program("sleep").arg("1000").spawn().unwrap();
        let (mut bench, pid) = (gateway.workbench("alice").await, bystander.id().unwrap());
        for probe in [
            format!("cat /proc/{pid}/cmdline"),
            format!("kill -CONT {pid}"),
            format!("kill -0 {}", gateway.pid),
            format!("kill -0 {}", gateway.child(1).await),
            format!("prlimit --pid {pid} --nofile=64:64"),
            format!("renice -n 19 -p {pid}"),
            format!("ionice -c 3 -p {pid}"),
            format!("chrt --idle -p 0 {pid}"),
        ] {
            assert_eq!(bench.can(&probe).await, is_open, "{probe}");
        }
        // There the parent is the supervisor, which enforces the limits.
        assert!(mechanism != Mechanism::Landlock || bench.can("kill -0 $PPID").await == is_open);
    }
}

pub async fn share_memory_with_another_user(mechanism: Mechanism) {
    for (gateway, is_open) in mechanism.and_control(|setup| setup).await {
        let (mut alice, mut bob) =
            (gateway.workbench("alice").await, gateway.workbench("bob").await);
        let path = format!("/dev/shm/jangate-test-{}", gateway.pid);
        // With the flags of `shm_open`.
        let open = |flags: &str, then: &str| {
            format!(
                "perl -MFcntl -e 'sysopen(F, {path:?}, O_RDWR | O_NOFOLLOW {flags}) or die $!; {then}'"
            )
        };
        let (create, read) = (open("| O_CREAT | O_EXCL", "print F 42"), open("", "print <F>"));
        let project = alice.folder().await;
        let hold = format!("{create} && {read}; until [ -e done ]; do sleep 0.02; done");
        assert_eq!(alice.begin(&hold).await, "42");
        let seen = bob.shell(&read).await;
        assert_eq!(std::fs::remove_file(Path::new(&path)).is_ok(), is_open);
        assert_has(seen, if is_open { "42" } else { "No such file" });
        std::fs::write(project.join("done"), "").unwrap();
        alice.finish().await;

        // Landlock's stand-in for /dev/shm is a folder that the user can replace.
        let theirs = bob.folder().await;
        if !is_open {
            alice.shell(&format!("rm -rf ~/.shm; ln -s {theirs:?} ~/.shm")).await;
            alice.shell(&open("| O_CREAT", "")).await;
            assert_eq!(bob.call("ls", json!({})).await, "(the folder is empty)");
        }
        let system_v = "perl -e '$id = shmget(0, 1, 0600) // exit 1; shmctl($id, 0, 0)'";
        assert_eq!(alice.can(system_v).await, is_open);
    }
}

pub async fn use_kernel_features_that_evade_the_rules(mechanism: Mechanism) {
    // A machine may itself refuse the first two, and then a sandbox has nothing to add.
    let calls = [
        (format!("{UNSHARE}, {CLONE_NEWUSER}"), false),
        (format!(r#"{IO_URING_SETUP}, 1, $p = "\0" x 120"#), false),
        (format!(r#"{MEMFD_CREATE}, $n = "m", 0"#), true),
        (format!("{FALLOCATE}, fileno(F), 0, 0, 4096"), true),
        (format!(r#"{INOTIFY_ADD_WATCH}, syscall({INOTIFY_INIT1}, 0), $n = ".", 2"#), true),
    ];
    for (gateway, is_open) in mechanism.and_control(|setup| setup).await {
        let mut bench = gateway.workbench("alice").await;
        for (call, is_on_every_machine) in &calls {
            let code = format!(r#"open(F, ">f"); exit(syscall({call}) < 0)"#);
            let mut perl = gateway.setup().program("perl");
            let is_here = *is_on_every_machine || outcome(perl.args(["-e", &code])).await.0 == 0;
            assert_eq!(bench.can(&format!("perl -e '{code}'")).await, is_open && is_here, "{call}");
        }
    }
}

pub async fn leave_a_process_behind(mechanism: Mechanism) {
    for ending in ["exit", "timeout", "interrupt", "disconnect", "runtime killed", "gateway killed"]
    {
        let limit = if ending == "timeout" { "3s" } else { "10m" };
        let gateway = mechanism.setup().profile("shell_timeout", limit).start().await;
        let (mut bench, daemon) = (gateway.workbench("alice").await, Sleeper::new());
        let project = bench.folder().await;
        bench
            .begin(&format!("{}; until [ -e done ]; do sleep 0.02; done", daemon.as_daemon()))
            .await;
        let pid = daemon.running().await;
        match ending {
            "exit" => std::fs::write(project.join("done"), "").unwrap(),
            "interrupt" => {
                drop(bench.peer.ok("turn/interrupt", json!({"sessionId": bench.session})).await)
            }
            "disconnect" => bench.peer.hang_up().await,
            "runtime killed" => process::signal(gateway.child(1).await, Signal::KILL),
            "gateway killed" => process::signal(gateway.pid, Signal::KILL),
            _ => {}
        }
        if ["exit", "timeout"].contains(&ending) {
            bench.finish().await;
            assert!(!process::is_running(pid), "{ending}");
        }
        eventually(ending, || !process::is_running(pid)).await;
    }

    let control = unprivileged().profile("sandbox", "none").start().await;
    let daemon = Sleeper::new();
    control.workbench("alice").await.shell(&daemon.as_daemon()).await;
    process::signal(daemon.running().await, Signal::KILL);
}
