//! Stock clients, which see only loopback. Their tests are in `tests/openai`.

use std::time::Duration;

use tokio::process::Command;

use crate::support::*;

/// The last line of the question says what the model does, in steps parted by ` | `. After results, the
/// model repeats those, as JSON if it has been given a schema.
async fn play(mut exchange: Exchange) {
    let messages = exchange.body["messages"].as_array().unwrap().clone();
    let text = |message: &Value| match &message["content"] {
        Value::Array(parts) => {
            parts.iter().map(|it| it["text"].as_str().unwrap_or("(attachment)")).collect()
        }
        other => other.as_str().unwrap().to_owned(),
    };
    let mut results: Vec<_> =
        messages.iter().rev().take_while(|it| it["role"] == "tool").map(text).collect();
    // The result of `ls`, which the tests call beside their own functions.
    results.retain(|it| it != "(the folder is empty)");
    results.reverse();
    if !results.is_empty() {
        let has_schema = exchange.body.to_string().contains("JSON Schema");
        let said = results.join(" and ");
        exchange.say(&if has_schema { json!({"summary": said}).to_string() } else { said });
        return;
    }
    let (question, mut finish) = (text(messages.last().unwrap()), "stop");
    for (index, step) in question.lines().last().unwrap().split(" | ").enumerate() {
        match step.split_once(' ').unwrap_or((step, "")) {
            ("think", text) => _ = exchange.think(text),
            ("say", text) => text.split_inclusive(' ').for_each(|word| _ = exchange.token(word)),
            ("recall", _) => _ = exchange.token(&text(&messages[1])),
            ("call", call) => {
                let (name, arguments) = call.split_once(' ').unwrap();
                exchange.tool_call(&format!("c{index}"), name, arguments);
                finish = "tool_calls";
            }
            ("finish", reason) => finish = reason,
            ("refuse", status) => {
                return exchange.refuse(status.parse().unwrap(), "text/plain", "no");
            }
            ("hang", _) => return exchange.closed().await,
            _ => panic!("no such step: {step}"),
        }
    }
    exchange.finish(finish);
}

async fn assert_passes(program: &str, args: &[&str]) {
    let mut provider = Provider::start().await;
    let setup =
        Setup::with_builtins().provider(&provider).without_rates().set("auth.user_keys", "true");
    let gateway = setup
        .set("providers.p.max_retries", "0")
        .set("providers.p.max_failures", "0")
        .start()
        .await;
    tokio::spawn(async move {
        loop {
            let (mut exchange, body) = provider.next_unparsed().await;
            exchange.body = serde_json::from_slice(&body).unwrap();
            tokio::spawn(play(exchange));
        }
    });
    let key =
        gateway.request("POST", "/v1/me/keys", &gateway.token, json!({"name": "tests"})).await.1;
    let mut client: Command = isolated(program, gateway.home());
    client
        .args(args)
        .current_dir(in_repository("tests/openai"))
        .env("PYTHONDONTWRITEBYTECODE", "1");
    client
        .env("OPENAI_BASE_URL", gateway.url("/openai/v1"))
        .env("OPENAI_API_KEY", key["key"].as_str().unwrap());
    let output =
        tokio::time::timeout(Duration::from_mins(5), client.output()).await.unwrap().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{stdout}{stderr}");
}

#[tokio::test]
#[ignore = "needs a network namespace, and JANGATE_TEST_PYTHON with tests/openai/requirements.txt"]
async fn openai_the_agents_sdk_and_langchain_in_python() {
    if PrivateNetwork::new().enter() {
        let args = [
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            "-pno:cacheprovider",
            "-pno:asyncio",
            "-o",
            "pythonpath=../vendors",
        ];
        assert_passes(&needed("JANGATE_TEST_PYTHON"), &args).await;
    }
}

#[tokio::test]
#[ignore = "needs Node 22, `npm install` and a network namespace"]
async fn openai_in_javascript() {
    if PrivateNetwork::new().enter() {
        assert_passes("node", &["--test", "openai.test.mjs"]).await;
    }
}
