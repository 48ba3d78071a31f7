//! The files in deploy/, checked by the programs that read them.

use crate::support::*;

async fn check(folder: &str, program: &str, args: &[&str]) -> String {
    let home = tempfile::tempdir().unwrap();
    let folder = in_repository(&format!("deploy/{folder}"));
    let (code, stdout, stderr) =
        outcome(isolated(program, home.path()).current_dir(folder).args(args)).await;
    assert_eq!(code, 0, "{stdout}{stderr}");
    stdout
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
    let compose = check("compose", "docker-compose", &["config", "--format", "json"]).await;
    let compose: Value = serde_json::from_str(&compose).unwrap();
    let env = compose["services"]["gateway"]["environment"].as_object().unwrap();
    let home = tempfile::tempdir().unwrap();
    let mut command = jangate(home.path());
    command
        .args(["config", "check"])
        .envs(env.iter().map(|(name, value)| (name, value.as_str().unwrap())));
    // Another service writes this file before the gateway starts.
    assert!(env.contains_key("JANGATE_STORE__URL_FILE"));
    std::fs::write(home.path().join("url"), "postgres://jangate:secret@postgres/jangate\n")
        .unwrap();
    command.env("JANGATE_STORE__URL_FILE", home.path().join("url"));
    let (code, _, stderr) = outcome(&mut command).await;
    assert_eq!((code, &*stderr), (0, ""));
}
