//! Which mechanism a profile gets, what the operator is told, and when the gateway does not start.

use super::stage::*;
use super::syscalls::{as_if_the_kernel_had_no_landlock, as_in_a_default_container};
use crate::support::*;

const A_COMMAND: &str = "[profiles.default]\ncommand = ['/bin/cat']\nmodels = ['*']";

/// Whether `config check` passes, and all that it prints.
pub async fn check(setup: &Setup) -> (bool, String) {
    let words = [setup.binary(), "config", "check", "--config", Setup::CONFIG_FILE];
    let mut command = setup.clone().launcher(words.map(String::from).into()).command();
    let (code, stdout, stderr) = outcome(&mut command).await;
    (code == 0, stdout + &stderr)
}

/// `config check` and `serve` say the same, and the shell shows that it is true.
async fn assert_uses(setup: Setup, name: &str) -> String {
    let (passes, printed) = check(&setup).await;
    assert!(passes, "{printed}");
    let said = printed.lines().find_map(|line| line.strip_prefix("  sandbox: ")).expect(&printed);
    assert!(said.starts_with(name), "{said}");
    let gateway = setup.start().await;
    gateway.logged(1, said).await;

    let mut bench = gateway.workbench("alice").await;
    let has_proc = bench.can("cat /proc/self/comm").await;
    let has_key = bench.can(&format!("cat {:?}/signing-key.json", gateway.data_dir())).await;
    assert_eq!((has_proc, has_key), (name != "Landlock", name == "none"));
    said.into()
}

/// Both `config check` and `serve` fail, and say each of these.
pub async fn assert_refuses(setup: Setup, parts: &[&str]) {
    let (passes, printed) = check(&setup).await;
    assert!(!passes, "{printed}");
    let log = Gateway::start(setup).await.err().expect("the gateway started");
    for part in parts {
        assert_has(&printed, part);
        assert_has(&log, part);
    }
}

/// Where bubblewrap does not work, only a profile that can do without it starts.
async fn assert_only_landlock_is_left(setup: impl Fn() -> Setup, cause_and_remedy: &[&str]) {
    assert_uses(setup(), "Landlock").await;
    assert_refuses(setup().profile("sandbox", "bubblewrap"), cause_and_remedy).await;
    assert_refuses(setup().config(A_COMMAND), cause_and_remedy).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap and the right to make a user namespace"]
async fn bubblewrap_is_the_default_and_each_choice_says_what_it_does_not_stop() {
    assert_has(assert_uses(unprivileged(), "bubblewrap").await, "CPU");
    assert_has(assert_uses(Mechanism::Landlock.setup(), "Landlock").await, "CPU");
    assert_has(
        assert_uses(unprivileged().profile("sandbox", "none"), "none").await,
        "all that the gateway can",
    );
}

#[tokio::test]
async fn without_the_program_the_shell_falls_back_to_landlock() {
    let setup = || unprivileged().env("PATH", "/nowhere");
    assert_only_landlock_is_left(setup, &["bwrap", "nstall"]).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn where_namespaces_are_refused_the_shell_falls_back_to_landlock() {
    as_in_a_default_container();
    assert_only_landlock_is_left(unprivileged, &["namespace", "seccomp"]).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap, and root"]
async fn as_root_the_shell_falls_back_to_landlock() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("not run: the tests do not run as root");
    }
    assert_only_landlock_is_left(Setup::with_builtins, &["root", "another user"]).await;
}

#[tokio::test]
async fn with_neither_mechanism_only_a_profile_that_needs_none_starts() {
    as_if_the_kernel_had_no_landlock();
    let setup = || unprivileged().env("PATH", "/nowhere");
    assert_refuses(setup(), &["bwrap", "lacks Landlock ABI 6"]).await;
    for (key, value) in [("sandbox", "none"), ("deny", "shell")] {
        let (passes, printed) = check(&setup().profile(key, value)).await;
        assert!(passes, "{printed}");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap and the right to make a user namespace"]
async fn bubblewrap_needs_no_landlock_and_does_not_stand_in_for_it() {
    as_if_the_kernel_had_no_landlock();
    assert_uses(unprivileged(), "bubblewrap").await;
    assert_refuses(Mechanism::Landlock.setup(), &["lacks Landlock ABI 6"]).await;
}

#[tokio::test]
async fn landlock_cannot_hold_a_command() {
    assert_refuses(
        Mechanism::Landlock.setup().config(A_COMMAND),
        &["only the embedded", "bubblewrap"],
    )
    .await;
}

#[tokio::test]
async fn a_reload_says_what_is_in_use_and_never_settles_for_less() {
    let setup = unprivileged().env("PATH", "/nowhere").config("profiles.default.sandbox = 'none'");
    let gateway = setup.start().await;
    let reload = |sandbox: &str| {
        let config = format!("profiles.default.sandbox = '{sandbox}'");
        std::fs::write(gateway.home().join(Setup::CONFIG_FILE), config).unwrap();
        process::signal(gateway.pid, rustix::process::Signal::HUP);
    };
    reload("landlock");
    gateway.logged(1, "Landlock").await;
    reload("bubblewrap");
    gateway.logged(1, "bwrap").await;
    let mut bench = gateway.workbench("alice").await;
    assert!(bench.can("true").await && !bench.can("cat /proc/self/comm").await);
}
