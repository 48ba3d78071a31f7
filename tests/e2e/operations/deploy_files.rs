//! The files in deploy/, checked by the programs that read them.

use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::support::*;

async fn check(folder: &str, program: &str, args: &[&str]) -> String {
    let home = tempfile::tempdir().unwrap();
    let folder = in_repository(&format!("deploy/{folder}"));
    let (code, stdout, stderr) =
        outcome(isolated(program, home.path()).current_dir(folder).args(args)).await;
    assert_eq!(code, 0, "{stdout}{stderr}");
    stdout
}

/// The gateway's service, as Compose works it out from these files.
pub(super) async fn compose_gateway(files: &[&str]) -> Value {
    let files = files.iter().flat_map(|file| ["--file", file]);
    let args: Vec<_> = files.chain(["config", "--format", "json"]).collect();
    let compose = check("compose", "docker-compose", &args).await;
    serde_json::from_str::<Value>(&compose).unwrap()["services"]["gateway"].take()
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn the_alert_rules_are_valid_and_fire_when_they_should() {
    assert_has(
        check("prometheus", "promtool", &["check", "config", "prometheus.yml"]).await,
        "12 rules",
    );
    check("prometheus", "promtool", &["test", "rules", "alerts.test.yml"]).await;
}

#[tokio::test]
#[ignore = "needs docker-compose and caddy"]
async fn the_compose_file_is_valid_and_its_settings_suit_the_gateway() {
    assert_has(check("compose", "caddy", &["adapt"]).await, "gateway:8787");
    let service = compose_gateway(&["compose.yaml"]).await;
    let env = service["environment"].as_object().unwrap();
    let home = tempfile::tempdir().unwrap();
    let mut command = jangate(home.path());
    command
        .args(["config", "check"])
        .envs(env.iter().map(|(name, value)| (name, value.as_str().unwrap())));
    // Another service writes this file before the gateway starts.
    assert!(env.contains_key("JANGATE_STORE__URL_FILE"));
    fs::write(home.path().join("url"), "postgres://jangate:secret@postgres/jangate\n").unwrap();
    command.env("JANGATE_STORE__URL_FILE", home.path().join("url"));
    let (code, _, stderr) = outcome(&mut command).await;
    assert_eq!((code, &*stderr), (0, ""));
}

#[tokio::test]
#[ignore = "needs apparmor_parser"]
async fn the_apparmor_profile_compiles_and_has_the_name_that_compose_asks_for() {
    let args = ["--skip-kernel-load", "--skip-cache", "apparmor"];
    check("sandbox", "apparmor_parser", &args).await;
    let name = check("sandbox", "apparmor_parser", &["--names", "apparmor"]).await;
    let service = compose_gateway(&["compose.yaml", "bubblewrap.yaml"]).await;
    assert_has(&service["security_opt"], &format!("\"apparmor={}\"", name.trim()));
}

/// `start` writes a proxy's config for the gateway's address and its own, and returns its command.
async fn assert_files_stream_through(start: impl Fn(&Gateway, SocketAddr) -> Command) {
    let setup = Setup::new().set("profiles.default.files", "true").set("limits.max_file", "4MiB");
    let (gateway, address) = (setup.start().await, free_localhost_address());
    let _proxy = start(&gateway, address).spawn().unwrap();
    until_it_says("the proxy", async || TcpStream::connect(address).await.is_ok()).await;

    let (url, content) =
        (format!("http://{address}/v1/files/caf%C3%A9%20100%25"), vec![7; 4 << 20]);
    let put = http().put(&url).bearer_auth(&gateway.token).body(content.clone());
    assert_has(put.send().await.unwrap().text().await.unwrap(), "café 100%");
    let got = http().get(&url).bearer_auth(&gateway.token).send().await.unwrap();
    assert!(got.bytes().await.unwrap() == content);

    // The default limit's worth is announced, and little of it is sent. So only a proxy that admits
    // that much, and passes it on as it comes, lets the gateway's own refusal be heard.
    let mut stream = TcpStream::connect(address).await.unwrap();
    let request = format!(
        "PUT /v1/files/large HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {}\r\n\
         content-length: {}\r\n\r\n{}",
        gateway.token,
        100 << 20,
        "x".repeat(32 << 10)
    );
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = Vec::new();
    // Caddy holds an early answer back until the body's next byte comes, so the body trickles on.
    let mut trickle = tokio::time::interval(Duration::from_millis(50));
    soon("the gateway's refusal", async {
        while !String::from_utf8_lossy(&response).contains("limits.max_file") {
            tokio::select! {
                read = stream.read_buf(&mut response) => {
                    assert_ne!(read.unwrap(), 0, "{}", String::from_utf8_lossy(&response));
                }
                // This fails once the proxy has answered and closed.
                _ = trickle.tick() => drop(stream.write(b"x").await),
            }
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn the_manuals_nginx_recipe_streams_the_largest_file() {
    let page = fs::read_to_string(in_repository("docs/deployment.md")).unwrap();
    let recipe = page.split("```nginx").nth(1).unwrap().split("```").next().unwrap();
    assert_files_stream_through(|gateway, address| {
        let recipe = recipe.replace("127.0.0.1:8787", &gateway.address.to_string());
        let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path {it};"))
            .join(" ");
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{ access_log off; {temp_paths} server {{ listen {address}; {recipe} }} }}"
        );
        fs::write(gateway.home().join("nginx.conf"), config).unwrap();
        let mut nginx = isolated("nginx", gateway.home());
        nginx.arg("-p").arg(gateway.home()).args(["-c", "nginx.conf", "-e", "stderr"]);
        nginx
    })
    .await;
}

#[tokio::test]
#[ignore = "needs caddy"]
async fn composes_caddy_streams_the_largest_file() {
    let site = fs::read_to_string(in_repository("deploy/compose/Caddyfile")).unwrap();
    assert_files_stream_through(|gateway, address| {
        let site = site.replace("gateway:8787", &gateway.address.to_string());
        let options = "{\nadmin off\ndefault_bind 127.0.0.1\nlog {\noutput discard\n}\n}\n";
        fs::write(gateway.home().join("Caddyfile"), format!("{options}{site}")).unwrap();
        let mut caddy = isolated("caddy", gateway.home());
        caddy.arg("run").env("DOMAIN", format!("http://{address}"));
        caddy
    })
    .await;
}
