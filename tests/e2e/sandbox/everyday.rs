//! Real work, with ordinary tools.

use axum::response::Html;
use axum::routing::get;

use super::internet::{self, online};
use super::stage::*;
use crate::support::*;

under_each_mechanism! {
    the_shells_own_tools_work,
    git_works if "needs git in /usr",
    a_compiler_works if "needs cc and make in /usr",
    node_works if "needs node in /usr",
    python_runs_process_pools_in_a_virtual_environment if "needs python3 with venv in /usr",
    pip_installs_through_the_proxy if "needs python3 with venv in /usr, ip, and the right to make a network namespace",
}

async fn assert_archives_keep_modes_and_times(bench: &mut Workbench) {
    let make = "mkdir -p in/sub; echo 'echo ran' > in/sub/run; chmod 751 in/sub/run; ln -s sub/run in/link; \
                touch -h -d @1000 in/sub/run in/link in/sub; chmod 710 in/sub; in/link";
    let kept = "751 1000\n710 1000\n777 1000\n";
    let commands = [
        (make, "ran\n"),
        (
            "tar czf a.tgz --owner=4242 -C in .; tar xpzf a.tgz; stat -c '%a %Y' sub/run sub link",
            kept,
        ),
        ("cp -a in ~/copy; cd ~/copy; stat -c '%a %Y' sub/run sub link", kept),
        ("install -m 640 in/link f; sed -i s/ran/sat/ f; stat -c %a f; cat f", "640\necho sat\n"),
        (
            "cat <(echo a) - <<< b > /dev/stdout; echo c > /dev/stderr; test -f $(mktemp)",
            "a\nb\nc\n",
        ),
    ];
    bench.assert_prints(&commands).await;
}

async fn the_shells_own_tools_work(mechanism: Mechanism) {
    let gateway = mechanism.setup().start().await;
    let mut bench = gateway.workbench("alice").await;
    assert_archives_keep_modes_and_times(&mut bench).await;
    let work = "ulimit -n 100 && mkdir -p a/b && seq 3 | sort -r > a/f && mv a/f a/b/ && cp a/b/f ${TMPDIR}/f \
                && printf '#!/bin/sh\\ntrue' > s && chmod +x s && nice ./s && { sleep 100 & kill $!; }";
    assert!(bench.can(work).await);
    bench.assert_prints(&[("cat $TMPDIR/f", "3\n2\n1\n"), ("nice", "10\n")]).await;
}

/// The tests may run as root, whose powers a shell must not have, nor need.
#[tokio::test]
async fn a_gateway_under_the_tests_own_user_confines_its_shell_too() {
    let gateway = Setup::with_builtins().start().await;
    let mut bench = gateway.workbench("alice").await;
    assert_archives_keep_modes_and_times(&mut bench).await;
    assert!(bench.can("touch own && cat own && chmod 0 own").await);
    assert!(!bench.can("cat own").await);
    assert!(!bench.can(&format!("cat {:?}/signing-key.json", gateway.data_dir())).await);
}

async fn git_works(mechanism: Mechanism) {
    let gateway = mechanism.setup().start().await;
    let commit = "git init -q -b main; git config --global user.name A; git config --global user.email a@example.com; \
                  touch run; chmod +x run; git add .; git commit -qm first; git gc -q; git status --short; git log --format=%s";
    let clone = "git clone -q . ~/clone; test -x ~/clone/run; git config core.filemode";
    gateway.workbench("alice").await.assert_prints(&[(commit, "first\n"), (clone, "true\n")]).await;
}

async fn a_compiler_works(mechanism: Mechanism) {
    let gateway = mechanism.setup().start().await;
    let build = r#"printf '#include <stdio.h>\nint main(void) { puts("built"); }' > t.c; make -s -j2 t; ./t"#;
    gateway.workbench("alice").await.assert_prints(&[(build, "built\n")]).await;
}

async fn node_works(mechanism: Mechanism) {
    let gateway = mechanism.setup().start().await;
    let mut bench = gateway.workbench("alice").await;
    let script = "
        const { Worker, isMainThread, parentPort } = require('node:worker_threads');
        if (isMainThread) {
            console.log(require('node:child_process').execSync('echo child').toString().trim());
            // WebAssembly reserves gigabytes of addresses, which are not memory.
            console.log(new WebAssembly.Memory({ initial: 1 }).buffer.byteLength);
            new Worker(__filename).on('message', console.log);
        } else {
            parentPort.postMessage('worker');
        }";
    bench.call("write", json!({"path": "main.js", "content": script})).await;
    bench.assert_prints(&[("node main.js", "child\n65536\nworker\n")]).await;
}

async fn python_runs_process_pools_in_a_virtual_environment(mechanism: Mechanism) {
    let gateway = mechanism.setup().start().await;
    let mut bench = gateway.workbench("alice").await;
    let pools = "\
import multiprocessing as mp
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.shared_memory import SharedMemory

def first_byte(name: str) -> int:
    memory = SharedMemory(name)
    return memory.buf[0]

if __name__ == '__main__':
    memory = SharedMemory(create=True, size=1)
    memory.buf[0] = 7
    for method in ('fork', 'spawn'):
        with ProcessPoolExecutor(2, mp.get_context(method)) as pool:
            print(list(pool.map(abs, [-1, -2])), pool.submit(first_byte, memory.name).result())
    memory.unlink()
";
    bench.call("write", json!({"path": "pools.py", "content": pools})).await;
    let run = "/usr/bin/python3 -m venv --without-pip env; env/bin/python pools.py";
    bench.assert_prints(&[(run, "[1, 2] 7\n[1, 2] 7\n")]).await;
}

/// The wheel of a package `greeting`.
async fn wheel() -> Vec<u8> {
    let script = r#"
import sys, zipfile
with zipfile.ZipFile(sys.stdout.buffer, "w") as wheel:
    wheel.writestr("greeting.py", "print('installed')")
    wheel.writestr("greeting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
    wheel.writestr("greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("greeting-1.dist-info/RECORD", "")
"#;
    let mut python = isolated("/usr/bin/python3", &std::env::temp_dir());
    python.args(["-c", script]).output().await.unwrap().stdout
}

async fn pip_installs_through_the_proxy(mechanism: Mechanism) {
    if !internet::enter() {
        return;
    }
    let (name, wheel) = ("greeting-1-py3-none-any.whl", wheel().await);
    let page = Html(format!("<!DOCTYPE html><a href='http://a.cdn.test/{name}'>{name}</a>"));
    let index = axum::Router::new()
        .route("/simple/greeting/", get(page))
        .route(&format!("/{name}"), get(wheel));
    internet::serve_everywhere(80, index).await;

    let (_gateway, mut bench) = online(mechanism, "['packages.test', '*.cdn.test']").await;
    let install = |host: &str| {
        format!(
            "env/bin/pip install -q --disable-pip-version-check --retries 0 -i http://{host}/simple \
             --trusted-host {host} --trusted-host a.cdn.test greeting && env/bin/python -m greeting"
        )
    };
    bench.assert_prints(&[("/usr/bin/python3 -m venv env", "(no output)")]).await;
    assert_has(bench.shell(&install("other.test")).await, "No matching distribution");
    bench.assert_prints(&[(&install("packages.test"), "installed\n")]).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap, python3 and script in /usr, and the right to make a user namespace"]
async fn bubblewrap_also_has_loopback_unix_sockets_terminals_proc_and_tmp() {
    let gateway = Mechanism::Bubblewrap.setup().start().await;
    let serve = "/usr/bin/python3 -c 'import socket; server = socket.create_server((\"127.0.0.1\", 0)); \
                 socket.create_connection((\"localhost\", server.getsockname()[1])); print(\"served\")'";
    let manage =
        "/usr/bin/python3 -c 'import multiprocessing as mp; print(mp.Manager().list([1]))'";
    let commands = [
        (serve, "served\n"),
        (manage, "[1]\n"),
        ("script -qec 'test -t 0 && printf terminal' /dev/null", "terminal"),
        ("cat /proc/self/comm; id -un; id -u", "cat\nuser\n1000\n"),
        ("echo kept > /tmp/note; cat /tmp/note", "kept\n"),
        ("test -e /tmp/note || echo gone", "gone\n"),
    ];
    gateway.workbench("alice").await.assert_prints(&commands).await;
}
