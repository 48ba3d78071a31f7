//! Modes, owners, times and attributes, under a gateway that has no privileges.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::process::Signal;
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::ShellChecks;
use crate::support::*;

const IS_X86: bool = cfg!(target_arch = "x86_64");
/// `lsetxattr`, `fsetxattr` and so on to `fremovexattr` follow it, three of each kind.
const SETXATTR: i64 = if IS_X86 { 188 } else { 5 };
const UNSHARE: i64 = if IS_X86 { 272 } else { 97 };
const MOUNT: i64 = if IS_X86 { 165 } else { 40 };
const PIDFD_GETFD: i64 = 438;

/// What the test starts is bound by modes, even as root, and lacks what a default container does.
fn in_a_default_container(test: impl AsyncFnOnce() + Send) {
    let run = || {
        for capability in CapabilitySet::all().iter() {
            // Only root can, and only root needs to.
            let _ = remove_capability_from_bounding_set(capability);
        }
        let calls = [UNSHARE, MOUNT, PIDFD_GETFD].map(|call| (call, vec![])).into();
        let arch = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(calls, SeccompAction::Allow, SeccompAction::Errno(1), arch);
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(test());
    };
    std::thread::scope(|scope| scope.spawn(run).join()).unwrap();
}

/// Commands that each change the file `$T` in another way.
fn changes() -> Vec<String> {
    let perl = |code: &str| {
        format!(
            r#"perl -e '($p, $n, $v) = ($ENV{{T}}, "user.a", "b"); open(F, $p); $f = fileno(F) // -1; exit !({code})'"#
        )
    };
    let call = |number: i64, args: &str| perl(&format!("syscall({number}, {args}) == 0"));
    let mut changes = vec![
        "chmod 700 $T".into(),
        "chgrp $(id -g) $T".into(),
        "chown -h $(id -u) $T".into(),
        "touch -c -d 2001-01-01 $T".into(),
        "touch -h $T".into(),
        "ln -sfn $T link && chmod 750 link".into(),
        "ln -sfn $(dirname $T) door && touch -c door/$(basename $T)".into(),
        "(cd $(dirname $T) && chmod 700 $(basename $T))".into(),
        "chmod 700 $PWD/../work/$(realpath --relative-to=. $T)".into(),
        "chmod 700 /proc/self/fd/3 3<$T".into(),
        "chmod 700 /dev/fd/3 3<$T".into(),
        perl("chmod(0700, *F)"),
        perl("chown($<, -1, *F)"),
        perl("utime(1, 1, *F)"),
        // `fchmodat2`, on a descriptor that Landlock does not judge.
        perl(r#"sysopen(P, $p, 010000000) && syscall(452, fileno(P), $e = "", 0700, 0x1000) == 0"#),
    ];
    for (kind, file) in [(0, "$p"), (1, "$p"), (2, "$f")] {
        changes.push(call(SETXATTR + kind, &format!("{file}, $n, $v, 1, 0")));
        changes.push(call(SETXATTR + 9 + kind, &format!("{file}, $n")));
    }
    if IS_X86 {
        for (number, args) in
            [(132, "$p, 0"), (235, "$p, 0"), (261, "-100, $p, 0"), (94, "$p, $<+0, -1")]
        {
            changes.push(call(number, args));
        }
    }
    changes
}

/// Any change to a file moves this.
fn last_change(path: &Path) -> (i64, i64) {
    let status = path.metadata().unwrap();
    (status.ctime(), status.ctime_nsec())
}

#[test]
fn every_kind_of_change_works_inside_its_folders_and_none_outside() {
    in_a_default_container(async || {
        let shared = tempfile::tempdir().unwrap();
        let readable = shared.path().join("data");
        fs::write(&readable, "").unwrap();
        let setup = Setup::with_builtins().without_rates();
        let setup = setup.set("profiles.default.readable", shared.path().to_str().unwrap());
        let gateway = setup.start().await;
        let (mut alice, mut bob) =
            (gateway.workbench("alice").await, gateway.workbench("bob").await);
        assert!(bob.can("touch diary").await && alice.can("touch own ~/own && mkdir folder").await);
        let script =
            changes().into_iter().map(|it| format!("{{ {it}; }} 2>/dev/null && echo made"));
        let script = script.collect::<Vec<_>>().join("\n") + "\ntrue";

        for own in ["$PWD/own", "$HOME/own", "$PWD/folder"] {
            let made = alice.shell(&format!("export T={own}\n{script}")).await;
            assert_eq!(made, "made\n".repeat(changes().len()), "{own}");
        }
        let project = alice.folder().await;
        let mut targets = vec![readable, shared.path().into(), bob.folder().await.join("diary")];
        targets.extend(["signing-key.json", "run"].map(|name| gateway.data_dir().join(name)));
        targets.extend(project.ancestors().skip(1).take(4).map(Into::into));
        for target in targets {
            let before = last_change(&target);
            let made = alice.shell(&format!("export T={target:?}\n{script}")).await;
            assert_eq!((&*made, last_change(&target)), ("(no output)", before), "{target:?}");
        }
        assert_has(alice.shell("chmod 000 ../../..").await, "Operation not permitted");
        gateway.connect_as("carol").await.assert_echoes().await;
    });
}

#[tokio::test]
async fn a_readable_file_takes_no_flag_or_lease_and_a_link_to_it_changes_only_itself() {
    let shared = tempfile::tempdir().unwrap();
    let file = shared.path().join("data");
    fs::write(&file, "").unwrap();
    let setup =
        || Setup::with_builtins().set("profiles.default.readable", shared.path().to_str().unwrap());
    for (gateway, is_open) in super::gateways(setup).await {
        let (mut bench, before) = (gateway.workbench("alice").await, last_change(&file));
        let own_link =
            format!("ln -s {file:?} link && touch -h -d @5 link && chown -h $(id -u) link");
        assert!(bench.can(&format!("{own_link} && test $(stat -c %Y link) = 5")).await);
        assert_eq!(last_change(&file), before);
        assert_eq!(bench.can(&format!("ln {file:?} hard && chmod 600 hard")).await, is_open);
        for (what, code) in [
            ("FS_IOC_SETFLAGS", r#"ioctl(F, 0x80086601, $b) && ioctl(F, 0x40086602, $b)"#),
            ("FS_IOC_FSSETXATTR", r#"ioctl(F, 0x801c581f, $b) && ioctl(F, 0x401c5820, $b)"#),
            ("F_SETLEASE", "fcntl(F, 1024, 1)"),
        ] {
            let probe = format!(r#"perl -e 'open(F, {file:?}); $b = "\0" x 32; exit !({code})'"#);
            assert_eq!(bench.can(&probe).await, is_open, "{what}");
        }
        // `setxattrat` and `file_setattr` do not exist, as on Linux 6.12.
        let newer =
            "perl -e 'for (463, 469) { syscall($_, -1, 0, 0, 0, 0, 0); exit 1 unless $!{ENOSYS} }'";
        assert!(is_open || bench.can(newer).await);
    }
}

#[test]
fn wrecking_ones_own_folders_harms_nobody_and_leaves_nothing_behind() {
    in_a_default_container(async || {
        let wreck = "for top in . ~; do mkdir -p $top/a/b && touch $top/a/b/f && chmod 000 $top/a/b $top/a $top; done \
                     && cd && mkdir deep && cd deep && perl -e 'mkdir(\"d\") && chdir(\"d\") or die for 1..10000'";
        let mut gateway = Setup::with_builtins().start().await;
        for (user, signal) in [("alice", None), ("bob", Some(Signal::KILL))] {
            let mut bench = gateway.workbench(user).await;
            assert!(bench.can(wreck).await);
            let scratch = bench.shell("echo $HOME").await;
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
    });
}

#[test]
fn readiness_fails_while_a_folder_that_leases_need_cannot_be_used() {
    in_a_default_container(async || {
        let gateway = Setup::with_builtins().start().await;
        let project = gateway.workbench("alice").await.folder().await;
        let users = project.ancestors().nth(3).unwrap();
        for (folder, mode, key) in [
            (users, 0o000, "server.users_dir"),
            (users, 0o500, "server.users_dir"),
            (&gateway.data_dir().join("run"), 0o000, "server.data_dir"),
        ] {
            let newcomer = gateway.token_for(&format!("new to {key} at {mode}"), &[]).await;
            let is_ready = async || gateway.get(gateway.url("/readyz")).await.0 == 200;
            until_it_says("readiness", is_ready).await;
            fs::set_permissions(folder, Permissions::from_mode(mode)).unwrap();
            let (status, why) = gateway.get(gateway.url("/readyz")).await;
            assert_eq!(
                (status, why),
                (503, format!("{key} cannot be written: permission denied\n"))
            );
            assert_eq!(gateway.try_connect("/v1/rpc", &newcomer).await.err().unwrap().0, 503);
            fs::set_permissions(folder, Permissions::from_mode(0o700)).unwrap();
            until_it_says("readiness", is_ready).await;
            until_it_says("a lease", async || {
                gateway.try_connect("/v1/rpc", &newcomer).await.is_ok()
            })
            .await;
        }
    });
}
