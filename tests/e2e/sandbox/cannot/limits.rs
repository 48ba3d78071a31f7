//! Memory, processes and disk. Each excess is bounded, so a limit that fails harms no machine.

use std::fs;
use std::path::PathBuf;

use crate::sandbox::stage::*;
use crate::support::*;

/// Another user, whose command keeps starting processes and writing until it is told to end.
struct Bystander {
    bench: Workbench,
    project: PathBuf,
}

impl Bystander {
    async fn begin(gateway: &Gateway) -> Self {
        let mut bench = gateway.workbench("bob").await;
        let project = bench.folder().await;
        bench.begin("set -e; echo began; until [ -e done ]; do date > now; sleep 0.05; done; echo ended").await;
        Self { bench, project }
    }

    async fn assert_noticed_nothing(mut self) {
        fs::write(self.project.join("done"), "").unwrap();
        assert_eq!(self.bench.finish().await, "began\nended\n");
    }
}

/// Each command takes more than `value` allows, and holds it for `$HOLD` seconds. It has to be
/// stopped in the name of `key`, and to succeed under the default limits.
async fn assert_stopped(mechanism: Mechanism, key: &str, value: &str, commands: &[&str]) {
    let variable =
        if key.starts_with("limits.") { key.into() } else { format!("profiles.default.{key}") };
    let (gateway, control) =
        tokio::join!(mechanism.setup().set(&variable, value).start(), mechanism.setup().start());
    let bystander = Bystander::begin(&gateway).await;
    let (mut limited, mut free) =
        (gateway.workbench("alice").await, control.workbench("alice").await);
    for command in commands {
        let result = limited.shell(&format!("export HOLD=20; {command} && echo outlasted")).await;
        assert!(result.contains(key) && !result.contains("outlasted"), "{command}: {result}");
        limited
            .assert_prints(&[
                ("chmod -R u+rwx .; rm -rf ./* ~/*", "(no output)"),
                ("echo again | tee file", "again\n"),
            ])
            .await;
        let result = free.shell(&format!("export HOLD=0.3; {command} && echo outlasted")).await;
        assert_eq!(result, "outlasted\n", "{command}");
        assert!(free.can("chmod -R u+rwx . && rm -rf ./*").await);
    }
    bystander.assert_noticed_nothing().await;
}

pub async fn use_up_the_memory(mechanism: Mechanism) {
    let hog = |mib: u32| {
        format!("perl -e 'vec($x, {mib} << 20, 8) = 1; select(undef, undef, undef, $ENV{{HOLD}})'")
    };
    let mut commands = vec![
        hog(150),
        format!("for i in 1 2 3 4 5; do {} & done; wait", hog(30)),
        format!("(setsid {} &); sleep $HOLD", hog(150)),
    ];
    if mechanism == Mechanism::Bubblewrap {
        commands.push(
            "for f in /tmp/f /dev/shm/f; do head -c 40M /dev/zero > $f; done; sleep $HOLD".into(),
        );
    }
    let commands: Vec<&str> = commands.iter().map(String::as_str).collect();
    assert_stopped(mechanism, "resources.memory", "64MiB", &commands).await;
}

pub async fn use_up_the_processes(mechanism: Mechanism) {
    let commands = [
        "for i in $(seq 60); do sleep $HOLD & done; wait",
        "for i in $(seq 60); do (setsid sleep $HOLD &); done; sleep $HOLD",
        "perl -Mthreads -e '$_->join for map { async { select(undef, undef, undef, $ENV{HOLD}) } } 1..40'",
    ];
    assert_stopped(mechanism, "resources.processes", "20", &commands).await;
}

pub async fn fill_the_disk(mechanism: Mechanism) {
    let commands = [
        "head -c 20M /dev/zero > large && sleep $HOLD",
        "for i in $(seq 20); do head -c 1M /dev/zero > $i; done; sleep $HOLD",
        "for i in $(seq 20); do head -c 1M /dev/zero > ~/$i; done; sleep $HOLD",
        "touch $(seq 3000); sleep $HOLD",
        "for i in $(seq 9); do mkdir $i; head -c 1M /dev/zero > $i/f; chmod 0 $i; done; sleep $HOLD",
        "for i in $(seq 9); do exec {f}> gone; rm gone; head -c 1M /dev/zero >&$f; done; sleep $HOLD",
        "mkdir a; perl -e 'rename a, b and rename b, a until -e q(end)' & \
         for i in $(seq 20); do head -c 1M /dev/zero > ~/f; until cp ~/f a/$i 2>/dev/null; do :; done; done; \
         sleep $HOLD; touch end; wait",
    ];
    assert_stopped(mechanism, "limits.disk", "4MiB", &commands).await;
    assert_a_users_leases_share_the_limit(mechanism).await;
    assert_a_user_over_the_limit_can_read_and_delete(mechanism).await;
}

async fn assert_a_users_leases_share_the_limit(mechanism: Mechanism) {
    let gateway = mechanism.setup().set("limits.disk", "4MiB").start().await;
    let (mut first, mut second) =
        (gateway.workbench("alice").await, gateway.workbench("alice").await);
    let fill = "head -c 3M /dev/zero > ~/large";
    assert!(first.can(fill).await);
    assert_has(second.shell(fill).await, "limits.disk");
}

async fn assert_a_user_over_the_limit_can_read_and_delete(mechanism: Mechanism) {
    let gateway = mechanism.setup().set("limits.disk", "4MiB").start().await;
    let mut alice = gateway.workbench("alice").await;
    let note = json!({"path": "note", "content": "kept"});
    alice.call("write", note).await;
    let large = alice.folder().await.join("large");
    fs::write(&large, vec![1; 5 << 20]).unwrap();
    hand_over(&large);

    let more = json!({"path": "more", "content": "text"});
    assert_has(alice.call("write", more.clone()).await, "limits.disk");
    assert_has(alice.shell("echo text >> note").await, "limits.disk");
    let mut elsewhere = Workbench::new(gateway.connect().await, "another").await;
    assert_has(elsewhere.shell("echo text > file").await, "limits.disk");
    assert!(gateway.workbench("bob").await.can("echo text > file").await);

    assert_eq!(alice.call("read", json!({"path": "note"})).await, "kept");
    assert_has(alice.shell("ls; sleep 0.3; cat note").await, "large\nnote\nkept");
    assert_has(json!(alice.peer.saved(alice.session.clone()).await), "cat note");
    assert!(alice.can("rm large").await);
    alice.call("write", more).await;
    alice.assert_prints(&[("echo ! >> more; cat more", "text!\n")]).await;

    // Far over the limit, not even an empty file can be made.
    let far_over = fs::File::create(&large).unwrap();
    rustix::fs::fallocate(far_over, rustix::fs::FallocateFlags::empty(), 0, 1100 << 20).unwrap();
    assert_has(alice.shell("touch a || mkdir b || ln -s c d || ls").await, "large\nmore\nnote\n");
    alice.assert_prints(&[("rm large; ls", "more\nnote\n")]).await;
}
