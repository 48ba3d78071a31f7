//! What users install, as `.ci/packages` builds it: the archive, `cargo install`, and the images.

use std::fs;

use rustix::process::Signal;
use tokio::process::Command;

use super::deploy_files::compose_gateway;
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
    root: String,
    config: Value,
    init: i32,
}

impl Container {
    /// `options` are those of `container.py`.
    async fn prepare(tag: &str, mut setup: Setup, options: &[String]) -> (Setup, String, Value) {
        let image = format!("localhost/jangate:{tag}");
        let inspected: Value =
            serde_json::from_str(&buildah(&["inspect", "--type", "image", &image]).await).unwrap();
        let config = inspected["Docker"]["config"].clone();
        let root = buildah(&["mount", tag]).await;
        for variable in strings(&config["Env"]) {
            let (name, value) = variable.split_once('=').unwrap();
            setup = setup.env(name, value);
        }

        // Like a new volume, it starts with the owner and mode that the image gives the folder.
        let volumes = setup.home.path().join(".local/share");
        fs::create_dir_all(&volumes).unwrap();
        let mut copy = Command::new("cp");
        copy.arg("-a").arg(format!("{root}/var/lib/jangate")).arg(&volumes);
        assert_eq!(outcome(&mut copy).await.0, 0);

        let script = in_repository("tests/e2e/operations/container.py").display().to_string();
        let mut launcher: Vec<_> =
            ["unshare", "--mount", "--pid", "--fork", "/usr/bin/python3", &script]
                .map(String::from)
                .into();
        launcher.extend([
            format!("--root={root}"),
            format!("--user={}", config["User"].as_str().unwrap()),
            format!("--volume={}/jangate:/var/lib/jangate", volumes.display()),
        ]);
        launcher.extend_from_slice(options);
        launcher.extend(strings(&config["Entrypoint"]).chain(strings(&config["Cmd"])));
        (setup.launcher(launcher), root, config)
    }

    async fn start(tag: &str, setup: Setup, options: &[String]) -> Self {
        let (setup, root, config) = Self::prepare(tag, setup, options).await;
        let gateway = setup.start().await;
        Self { init: process::children(gateway.pid)[0], gateway, root, config }
    }
}

fn strings(list: &Value) -> impl Iterator<Item = String> {
    list.as_array().unwrap().iter().map(|it| it.as_str().unwrap().to_owned())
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
    let setup = setup.set("profiles.default.model", "openai/smollm2");
    let container = &mut Container::start("minimal", setup, &[]).await;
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
    let inside = ["run", "--isolation", "chroot", "--volume", &volume, "minimal", "jangate"];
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
    let container = Container::start("shell", Setup::new().script(&script), &[]).await;
    let mut client = container.gateway.connect().await;
    client.ok("session/list", json!({})).await;
    // The orphans, and the gateway.
    assert_eq!(process::children(container.init).len(), 101);
    client.err("session/list", json!({})).await;
    assert_has(container.gateway.logged(1, "a child failed").await, "exit status: 7");
    eventually("the orphans to be reaped", || process::children(container.init).len() == 1).await;
}

/// The profile's settings and the options for `container.py` that a Compose override comes to.
async fn recipe(sandbox: &str) -> (Setup, Vec<String>) {
    let service = compose_gateway(&["compose.yaml", &format!("{sandbox}.yaml")]).await;
    // `container.py` takes these for granted.
    let granted = json!({"build": {"target": "shell"}, "read_only": true, "cap_drop": ["ALL"]});
    assert_includes(&service, &granted);
    let mut setup = Setup::new();
    for (name, value) in service["environment"].as_object().unwrap() {
        if name.starts_with("JANGATE_PROFILES__") {
            setup = setup.env(name, value.as_str().unwrap());
        }
    }
    let options = strings(&service["security_opt"]).filter_map(|option| {
        match option.split_once(['=', ':']).unwrap() {
            ("no-new-privileges", "true") | ("apparmor", _) => None,
            ("seccomp", file) => {
                Some(format!("--seccomp={}", in_repository("deploy/compose").join(file).display()))
            }
            _ => Some(format!("--{option}")),
        }
    });
    (setup, options.collect())
}

/// Returns the name of the user that commands run as.
async fn assert_real_work_is_confined(sandbox: &str) -> String {
    let server = serve(axum::Router::new().fallback(async || "from the server")).await;
    let (setup, options) = recipe(sandbox).await;
    let setup = setup.set("profiles.default.network", &server.to_string());
    let container = Container::start("shell", setup, &options).await;
    let gateway = &container.gateway;
    let upload = http().put(gateway.url("/v1/files/sum.c?cwd=work")).bearer_auth(&gateway.token);
    let source = "#include <stdio.h>\nint main() { printf(\"%d\\n\", 2 + 3); }\n";
    assert_eq!(upload.body(source).send().await.unwrap().status(), 200);

    let mut shell = gateway.workbench("alice").await;
    for (command, output) in [
        ("make -s sum && ./sum", "5"),
        ("git init -q && git add sum.c && git ls-files", "sum.c"),
        ("node -p '6 * 7'", "42"),
        ("python3 -m venv env && env/bin/pip --version | cut -c -3", "pip"),
        ("python3 -c 'import multiprocessing as m; print(m.Pool(2).map(abs, [-1]))'", "[1]"),
        (&format!("curl -fsS http://{server}"), "from the server"),
        (&format!("curl -s --noproxy '*' http://{server} || echo no way"), "no way"),
        ("head -c 1 /var/lib/jangate/records.sqlite 2>/dev/null || echo unread", "unread"),
    ] {
        assert_eq!(shell.shell(command).await.trim(), output, "{command}");
    }
    assert!(gateway.data_dir().join("records.sqlite").exists());
    shell.shell("id -un").await.trim().into()
}

#[tokio::test]
#[ignore = "needs root, docker-compose, and `.ci/packages DIR` with JANGATE_TEST_PACKAGES=DIR"]
async fn landlock_confines_real_work_in_a_container_with_default_settings() {
    assert_eq!(recipe("landlock").await.1, [""; 0]);
    assert_eq!(assert_real_work_is_confined("landlock").await, "jangate");
}

#[tokio::test]
#[ignore = "needs root, docker-compose, and `.ci/packages DIR` with JANGATE_TEST_PACKAGES=DIR"]
async fn bubblewrap_confines_real_work_in_a_container_with_its_recipe() {
    assert_eq!(assert_real_work_is_confined("bubblewrap").await, "user");
}

#[tokio::test]
#[ignore = "needs root, docker-compose, and `.ci/packages DIR` with JANGATE_TEST_PACKAGES=DIR"]
async fn without_either_of_bubblewraps_options_the_gateway_does_not_start_and_says_why() {
    for (left_out, remedy) in [("--seccomp", "seccomp"), ("--systempaths", "/proc")] {
        let (setup, mut options) = recipe("bubblewrap").await;
        options.retain(|option| !option.starts_with(left_out));
        let (setup, ..) = Container::prepare("shell", setup, &options).await;
        match Gateway::start(setup).await {
            Err(log) => assert_has(log, remedy),
            Ok(gateway) => {
                process::signal(process::children(gateway.pid)[0], Signal::KILL);
                panic!("it started without {left_out}");
            }
        }
    }
}
