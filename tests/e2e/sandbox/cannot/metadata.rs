//! Changing a file's mode, owner, times, attributes or flags.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::sandbox::stage::*;
use crate::sandbox::syscalls::{IS_X86, SETXATTR, as_in_a_default_container};
use crate::support::*;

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

pub async fn change_modes_or_times_outside(mechanism: Mechanism) {
    if mechanism == Mechanism::Landlock {
        as_in_a_default_container();
    }
    let readable = Readable::new();
    let gateway = mechanism.setup().profile("readable", readable.folder()).start().await;
    let (mut alice, mut bob) = (gateway.workbench("alice").await, gateway.workbench("bob").await);
    assert!(bob.can("touch diary").await && alice.can("touch own ~/own && mkdir folder").await);
    let script = changes().into_iter().map(|it| format!("{{ {it}; }} 2>/dev/null && echo made"));
    let script = script.collect::<Vec<_>>().join("\n") + "\ntrue";

    for own in ["$PWD/own", "$HOME/own", "$PWD/folder"] {
        let made = alice.shell(&format!("export T={own}\n{script}")).await;
        assert_eq!(made, "made\n".repeat(changes().len()), "{own}");
    }
    let project = alice.folder().await;
    let mut targets =
        vec![readable.file.clone(), readable.folder().into(), bob.folder().await.join("diary")];
    targets.extend(["signing-key.json", "run"].map(|name| gateway.data_dir().join(name)));
    targets.extend(project.ancestors().skip(1).take(4).map(Into::into));
    for target in targets {
        let before = last_change(&target);
        let made = alice.shell(&format!("export T={target:?}\n{script}")).await;
        assert_eq!(last_change(&target), before, "{target:?}");
        // Under bubblewrap, the folders above a project are the sandbox's own stand-ins.
        assert!(mechanism == Mechanism::Bubblewrap || made == "(no output)", "{target:?}: {made}");
    }
    gateway.connect_as("carol").await.assert_echoes().await;
}

pub async fn lock_or_flag_a_readable_file(mechanism: Mechanism) {
    let readable = Readable::new();
    let file = &readable.file;
    let change = |setup: Setup| setup.profile("readable", readable.folder());
    for (gateway, is_open) in mechanism.and_control(change).await {
        let (mut bench, before) = (gateway.workbench("alice").await, last_change(file));
        let own_link =
            format!("ln -s {file:?} link && touch -h -d @5 link && chown -h $(id -u) link");
        assert!(bench.can(&format!("{own_link} && test $(stat -c %Y link) = 5")).await);
        assert_eq!(last_change(file), before);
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
