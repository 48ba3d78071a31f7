//! Ordinary tools in the confined shell.

use super::ShellChecks;
use crate::support::*;

async fn assert_prints(bench: &mut Workbench, commands: &[(&str, &str)]) {
    for (command, expected) in commands {
        assert_eq!(bench.shell(&format!("set -e; {command}")).await, *expected, "{command}");
    }
}

#[tokio::test]
async fn archives_and_copies_keep_modes_and_times() {
    let gateway = Setup::with_builtins().start().await;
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
    assert_prints(&mut gateway.workbench("alice").await, &commands).await;
}

#[tokio::test]
async fn shared_memory_is_the_sessions_own() {
    let gateway = Setup::with_builtins().start().await;
    let (mut alice, mut bob) = (gateway.workbench("alice").await, gateway.workbench("bob").await);
    let path = format!("/dev/shm/jangate-test-{}", gateway.pid);
    // With the flags of `shm_open`.
    let open = |flags: &str, then: &str| {
        format!(
            "perl -MFcntl -e 'sysopen(F, {path:?}, O_RDWR | O_NOFOLLOW {flags}) or die $!; {then}'"
        )
    };
    assert!(alice.can(&open("| O_CREAT | O_EXCL", "print F 42")).await);
    assert_eq!(alice.shell(&open("", "print <F>")).await, "42");
    assert_has(bob.shell(&open("", "print <F>")).await, "No such file");
    assert!(!std::path::Path::new(&path).exists());

    let theirs = bob.folder().await;
    assert!(alice.can(&format!("rm -r ~/.shm && ln -s {theirs:?} ~/.shm")).await);
    assert!(!alice.can(&open("| O_CREAT", "")).await);
    assert_eq!(bob.call("ls", json!({})).await, "(the folder is empty)");
}

#[tokio::test]
#[ignore = "needs git, cc, make and python3 in /usr/bin"]
async fn git_python_and_a_compiler_work() {
    let gateway = Setup::with_builtins().start().await;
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
    let commit = "git init -q -b main; git config --global user.name A; git config --global user.email a@example.com; \
                  chmod +x pools.py; git add .; git commit -qm first; git gc -q; git status --short; git log --format=%s";
    let commands = [
        ("/usr/bin/python3 pools.py", "[1, 2] 7\n[1, 2] 7\n"),
        (commit, "first\n"),
        ("git clone -q . ~/clone; test -x ~/clone/pools.py; git config core.filemode", "true\n"),
        ("echo 'int main(void) { return 0; }' > t.c; make -s -j2 t; ./t; echo $?", "0\n"),
    ];
    assert_prints(&mut bench, &commands).await;
}
