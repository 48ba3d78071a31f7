//! What users install, as `.ci/packages` builds it: the archive, `cargo install`, and the images.

use std::fs;

use rustix::process::Signal;
use tokio::process::Command;

use crate::support::*;

fn package(path: &str) -> String {
    format!("{}/{path}", needed("JANGATE_TEST_PACKAGES"))
}

#[tokio::test]
#[ignore = "needs `.ci/packages DIR`, with JANGATE_TEST_PACKAGES=DIR"]
async fn the_archive_and_cargo_install_each_run_a_turn_outside_the_checkout() {
    assert!(fs::exists(package("archive/completions/_jangate")).unwrap());
    for binary in [package("archive/jangate"), package("installed/bin/jangate")] {
        let gateway = Setup::new().launcher(vec![binary.clone(), "serve".into()]).start().await;
        assert_eq!(
            outcome(isolated(&binary, gateway.home()).args(["chat", "hello"])).await.1,
            "hello\n"
        );
    }
}

async fn buildah(args: &[&str]) -> String {
    let mut command = Command::new("buildah");
    command.args([
        "--root",
        &package("store"),
        "--runroot",
        &package("run"),
        "--storage-driver",
        "vfs",
    ]);
    let (code, stdout, stderr) = outcome(command.args(args)).await;
    assert_eq!(code, 0, "{stderr}");
    stdout.trim().into()
}

/// An image run as an engine would run it: as its own user and process 1, on a read-only root.
struct Container {
    gateway: Gateway,
    name: String,
    root: String,
    config: Value,
    init: i32,
}

impl Container {
    async fn start(tag: &str, mut setup: Setup) -> Self {
        let image = format!("localhost/jangate:{tag}");
        let inspected: Value =
            serde_json::from_str(&buildah(&["inspect", "--type", "image", &image]).await).unwrap();
        let config = inspected["Docker"]["config"].clone();
        let name = buildah(&["from", "--pull-never", &image]).await;
        let root = buildah(&["mount", &name]).await;
        let strings = |key: &str| {
            config[key].as_array().unwrap().iter().map(|it| it.as_str().unwrap().to_owned())
        };

        // Like a new volume, it starts with the owner and mode that the image gives the folder.
        let volume = setup.home.path().join(".local/share");
        fs::create_dir_all(&volume).unwrap();
        let script = format!(
            r#"cp -a {root}/var/lib/jangate {volume}; mount --bind {root} {root}; mount -o remount,bind,ro {root}
               mount --bind {volume}/jangate {root}/var/lib/jangate; mount -t proc proc {root}/proc
               mount --rbind /dev {root}/dev; exec /usr/sbin/chroot --userspec={user} {root} "$@""#,
            volume = volume.display(),
            user = config["User"].as_str().unwrap(),
        );
        for variable in strings("Env") {
            let (name, value) = variable.split_once('=').unwrap();
            setup = setup.env(name, value);
        }
        let unshare =
            ["unshare", "--mount", "--pid", "--fork", "sh", "-ec", &script, "sh"].map(String::from);
        let launcher =
            unshare.into_iter().chain(strings("Entrypoint")).chain(strings("Cmd")).collect();
        let gateway = setup.launcher(launcher).start().await;
        Self { init: process::children(gateway.pid)[0], gateway, name, root, config }
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if process::children(self.gateway.pid) == [self.init] {
            process::signal(self.init, Signal::KILL);
        }
    }
}

#[tokio::test]
#[ignore = "needs root, llama-server, and `.ci/packages DIR` with JANGATE_TEST_PACKAGES=DIR"]
async fn the_image_is_small_and_not_root_runs_a_real_model_and_drains() {
    let setup = Setup::new()
        .env("OPENAI_BASE_URL", &needed("JANGATE_TEST_MODEL_URL"))
        .env("OPENAI_API_KEY", "test-key");
    let container =
        &mut Container::start("minimal", setup.set("profiles.default.model", "openai/smollm2"))
            .await;
    let size = outcome(Command::new("du").args(["-sb", &container.root])).await.1;
    // The binary may be a debug build. A release one leaves the image under 60 MB with this much beside it.
    let binary = fs::metadata(package("archive/jangate")).unwrap().len();
    assert!(
        size.split('\t').next().unwrap().parse::<u64>().unwrap() < binary + 15_000_000,
        "{size}"
    );
    assert!(!fs::exists(format!("{}/bin/sh", container.root)).unwrap());
    assert_has(
        fs::read_to_string(format!("/proc/{}/status", container.init)).unwrap(),
        "Uid:\t65532",
    );
    assert_has(&container.config["Env"], "JANGATE_SERVER__LISTEN=0.0.0.0:8787");

    assert_eq!(container.config["Healthcheck"]["Test"], json!(["CMD", "jangate", "health"]));
    let volume = format!("{}:/var/lib/jangate", container.gateway.data_dir().display());
    let inside = ["run", "--isolation", "chroot", "--volume", &volume, &container.name, "jangate"];
    buildah(&[&inside[..], &["health"]].concat()).await;
    assert_has(
        buildah(&[&inside[..], &["chat", "What is the capital of France?"]].concat()).await,
        "Paris",
    );

    let gateway = &mut container.gateway;
    let (mut client, session) = gateway.client_in_session(json!({})).await;
    client.start_turn(&session, "Tell me a long story.").await;
    process::signal(container.init, Signal::TERM);
    assert_eq!(client.finish_turn().await.pop().unwrap()["params"]["stopReason"], "completed");
    assert_eq!(client.closed().await.0, 1012);
    drop(client);
    assert!(gateway.exited().await.success());
}

#[tokio::test]
#[ignore = "needs root, and `.ci/packages DIR` with JANGATE_TEST_PACKAGES=DIR"]
async fn a_hundred_orphans_leave_no_zombie_and_a_childs_exit_status_is_still_reported() {
    let script = format!(
        r#"{ANSWER_PROBE}; read -r request; for n in $(seq 100); do (sleep 100 &); done
           echo '{{"jsonrpc":"2.0","id":1,"result":{{}}}}'; read -r request; exit 7"#
    );
    let container = Container::start("shell", Setup::new().script(&script)).await;
    let mut client = container.gateway.connect().await;
    client.ok("session/list", json!({})).await;
    // The orphans, and the gateway.
    assert_eq!(process::children(container.init).len(), 101);
    client.err("session/list", json!({})).await;
    assert_has(container.gateway.logged(1, "a child failed").await, "exit status: 7");
    eventually("the orphans to be reaped", || process::children(container.init).len() == 1).await;
}
