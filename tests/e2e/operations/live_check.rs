//! `jangate config check --live`.

use crate::support::*;

/// Checks a config with these profiles, while `script` plays the provider. Returns the exit code and all output.
async fn check(
    profiles: &str,
    flags: &[&str],
    script: impl AsyncFnOnce(&mut Provider),
) -> (i32, String) {
    let (mut provider, home) = (Provider::start().await, tempfile::TempDir::new().unwrap());
    std::fs::write(home.path().join("c.toml"), provider.table() + profiles).unwrap();
    let temporary = home.path().join("tmp");
    std::fs::create_dir(&temporary).unwrap();
    let mut command = jangate(home.path());
    command.args(["config", "check", "c.toml", "--live"]).args(flags).env("TMPDIR", &temporary);
    let ((code, stdout, stderr), ()) = tokio::join!(outcome(&mut command), script(&mut provider));
    assert_eq!(std::fs::read_dir(temporary).unwrap().count(), 0);
    let output = stdout + &stderr;
    assert!(!output.contains(Provider::KEY), "{output}");
    (code, output)
}

#[tokio::test]
async fn each_model_is_tried_once_with_a_tool_and_its_result() {
    let profiles = "[profiles.default]\nmodel = 'p/m'\nmodels = ['p/lazy', 'p/*', 'demo/echo']\n\
        [profiles.other]\ncommand = ['false']\nmodel = 'p/m'\nmodels = ['its/own']\nscope = 's'\n";
    let (code, output) = check(profiles, &[], async |provider| {
        let request = provider.next().await.call(&[("host__weather", r#"{"city":"Oslo"}"#)]);
        assert_eq!(request["tools"].as_array().unwrap().len(), 1);
        assert_has(provider.next().await.say("Fine"), "Sunny");
        assert_eq!(provider.next().await.say("No")["model"], "lazy");
    })
    .await;
    assert_eq!((code, output.matches("model p/m: works").count()), (0, 1), "{output}");
    assert_has(&output, "model p/lazy: answers, but did not call");
    assert_has(&output, "model demo/echo: the offline demo");
    assert_has(&output, "model its/own: not tried");
}

#[tokio::test]
async fn a_failure_says_what_to_change_and_the_other_models_are_still_tried() {
    let profiles = "[profiles.default]\nmodel = 'p/m'\nmodels = ['p/gpt-6-astra', 'p/picky']\n";
    let (code, output) = check(profiles, &[], async |provider| {
        provider.next().await.refuse(401, "text/plain", &format!("bad key {}", Provider::KEY));
        provider.next().await.call(&[("host__weather", r#"{"city":"Oslo"}"#)]);
        provider.next().await.refuse(402, "text/plain", "pay");
    })
    .await;
    assert_eq!(code, 1);
    for part in
        ["providers.p.api_key", "providers.p.api_type", "FAILED after it called a tool", "3 of 3"]
    {
        assert_has(&output, part);
    }
}

#[tokio::test]
async fn whichever_profile_names_a_model_first_it_is_tried_with_its_table_and_the_tool() {
    for first in ["command = ['false']", "deny = ['*']"] {
        let config = format!(
            "[models.'p/m']\nmax_tokens = 9\n[limits]\nmax_steps = 1\n\
             [profiles.a]\nmodel = 'p/m'\n{first}\n[profiles.default]\nmodel = 'p/m'\n"
        );
        let (_, output) = check(&config, &[], async |provider| {
            let request = provider.next().await.call(&[("host__weather", r#"{"city":"Oslo"}"#)]);
            assert_eq!(request["max_tokens"], 9, "{first}");
            assert_has(provider.next().await.finish("length"), "Sunny");
        })
        .await;
        assert_has(output, "cut off; raise its max_tokens");
    }
}

#[tokio::test]
async fn a_fallback_hides_no_failure_and_is_tried_by_itself() {
    let config = "[models.'p/m']\nfallback = ['p/spare']\n[profiles.default]\nmodel = 'p/m'\n";
    let (code, output) = check(config, &[], async |provider| {
        provider.next().await.refuse(402, "text/plain", "pay");
        assert_eq!(provider.next().await.say("No")["model"], "spare");
    })
    .await;
    assert_eq!(code, 1);
    for part in ["model p/m: FAILED", "model p/spare: answers", "1 of 2"] {
        assert_has(&output, part);
    }
}

#[tokio::test]
async fn a_model_that_never_answers_is_given_up() {
    let (code, output) =
        check("[profiles.default]\nmodel = 'p/m'\n", &["--timeout", "300ms"], async |_| {}).await;
    assert_eq!(code, 1);
    assert_has(output, "FAILED: no answer within 300ms");
}
