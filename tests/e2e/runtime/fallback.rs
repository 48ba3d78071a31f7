//! A model's `fallback`: when another model is asked, what it is sent, and how it is named.

use super::host::Host;
use crate::strict::{Stage, Step, models};
use crate::support::*;

const JSON: &str = "application/json";
/// `p/m` speaks chat completions, `q/n` Anthropic's API and `g/o` Google's.
const CHAIN: &str = "[models.'p/m']\nfallback = ['q/n', 'g/o']\n";

/// Three providers on one server. Only `q` retries.
fn providers(provider: &Provider) -> String {
    let table = |(name, api, retries)| {
        format!(
            "[providers.{name}]\nbase_url = '{}'\napi_key = '{}'\napi_type = '{api}'\nmax_retries = {retries}\n",
            provider.base_url,
            Provider::KEY
        )
    };
    [("p", "openai", 0), ("q", "anthropic", 3), ("g", "google", 0)].map(table).concat()
}

async fn alone(tables: &str) -> Runtime {
    let runtime = Runtime::ready().await;
    runtime.configure(&(providers(&runtime.provider) + tables));
    runtime
}

async fn behind_gateway(tables: &str) -> (Gateway, Provider) {
    let provider = Provider::start().await;
    let profile = "[profiles.default]\nmodel = 'p/m'\nclient_settings = true\n";
    let setup = Setup::new().restartable().config(&(providers(&provider) + tables + profile));
    (setup.start().await, provider)
}

async fn next_on(provider: &mut Provider, api: Api) -> Exchange {
    let request = provider.next().await;
    assert_eq!(request.api, api, "{}", request.body);
    request
}

async fn first_is_down(provider: &mut Provider) -> Value {
    let request = next_on(provider, Api::ChatCompletions).await;
    let body = request.body.clone();
    request.refuse(503, "text/plain", "down");
    body
}

fn of_each(frames: &[Value], tag: &str, field: &str) -> Value {
    events(frames, tag).iter().map(|it| it[field].clone()).collect()
}

#[tokio::test]
async fn only_a_failure_of_the_provider_before_any_output_falls_back() {
    let Runtime { peer, provider, .. } = &mut alone(CHAIN).await;
    let of_provider = [
        (401, "bad key"),
        (402, "pay"),
        (403, "not in your region"),
        (404, "no such model"),
        (404, "nothing here"),
        (429, "slow down"),
        (500, "oops"),
        (503, "down"),
        (200, "{}"),
    ];
    for (status, words) in of_provider {
        let session = peer.session(json!({"model": "p/m"})).await;
        peer.start_turn(&session, "hi").await;
        provider.next().await.refuse(status, JSON, words);
        next_on(provider, Api::Messages).await.say("Here");
        let frames = peer.finish_turn().await;
        assert_eq!(text(&frames), "Here", "{status}");
        let reason = &events(&frames, "retry")[0]["reason"];
        assert_has(reason, words);
        assert_has(reason, "Trying q/n in place of p/m");
    }

    let of_conversation = [
        ("flagged by moderation", "content_refused"),
        ("over the context length", "context_overflow"),
        ("tools: too many", "tools_refused"),
        ("service_tier: unknown", "setting_refused"),
    ];
    for (words, kind) in of_conversation {
        let session = peer.session(json!({"model": "p/m"})).await;
        peer.start_turn(&session, "hi").await;
        provider.next().await.refuse(400, JSON, words);
        let frames = peer.finish_turn().await;
        assert_eq!(tags(&frames), "step request_provenance error turn/completed", "{words}");
        assert_eq!(frames.last().unwrap()["params"]["kind"], kind);
    }

    for shown in ["token", "reasoning"] {
        let session = peer.session(json!({"model": "p/m"})).await;
        peer.start_turn(&session, "hi").await;
        let mut reply = provider.next().await;
        let step = if shown == "token" { Exchange::token } else { Exchange::think };
        step(&mut reply, "So");
        peer.event(shown).await;
        reply.cut();
        assert_eq!(tags(&peer.finish_turn().await), "error turn/completed", "{shown}");
    }
}

#[tokio::test]
async fn a_fallback_has_its_own_settings_and_tools_and_stays_until_the_turn_ends() {
    let tables = format!(
        "{CHAIN}max_tokens = 11\nmax_tools = 1\nextra = {{ seed = 1 }}\n[models.'q/n']\nmax_tokens = 22\n"
    );
    let (gateway, provider) = &mut behind_gateway(&tables).await;
    let peer = &mut gateway.connect().await;
    peer.handshake().await;
    let odd_name = json!({"type": "object", "properties": {"filter[id]": {"type": "integer"}}});
    let tools =
        json!([read_tool("t"), {"name": "seek", "capability": "read", "parameters": odd_name}]);
    let session = peer.session(json!({"tools": tools, "settings": {"temperature": 0.5}})).await;
    peer.start_turn(&session, "hi").await;
    let sent = first_is_down(provider).await;
    assert_includes(&sent, &json!({"max_tokens": 11, "seed": 1, "temperature": 0.5}));

    // The first model has no room for this tool, and the second takes its argument by another name.
    let mut reply = next_on(provider, Api::Messages).await;
    assert_includes(&reply.body, &json!({"model": "n", "max_tokens": 22, "temperature": 0.5}));
    assert_eq!(reply.body.get("seed"), None);
    let properties = reply.body["tools"][1]["input_schema"]["properties"].as_object().unwrap();
    let respelled = properties.keys().next().unwrap().clone();
    assert_ne!(respelled, "filter[id]");
    reply.think_signed("Hm.", "signed-by-n");
    reply.call(&[("host__seek", &json!({&respelled: 7}).to_string())]);
    let frames = peer.until("item/tool_request").await;
    assert_eq!(of_each(&frames, "request_provenance", "model"), json!(["m", "n"]));
    assert_eq!(of_each(&frames, "turn_usage", "model"), json!(["q/n"]));
    assert_eq!(events(&frames, "tool_call_args_delta").len(), 0);
    let call = events(&frames, "tool_request")[0];
    assert_eq!(call["args"], json!({"filter[id]": 7}));
    peer.respond(call, "found").await;

    let second_step = next_on(provider, Api::Messages).await;
    assert_has(&second_step.body["messages"], "signed-by-n");
    assert_has(&second_step.body["messages"], &respelled);
    second_step.refuse(402, JSON, "pay");
    let sent = next_on(provider, Api::Gemini).await.say("Done").to_string();
    assert!(sent.contains("found") && !sent.contains("signed-by-n"), "{sent}");
    assert_eq!(of_each(&peer.finish_turn().await, "turn_usage", "model"), json!(["g/o"]));

    peer.start_turn(&session, "again").await;
    let sent = next_on(provider, Api::ChatCompletions).await.say("Back").to_string();
    assert!(sent.contains("Done") && !sent.contains("signed-by-n"), "{sent}");
    assert_eq!(events(&peer.finish_turn().await, "turn_usage")[0].get("model"), None);
}

#[tokio::test]
async fn a_retry_waits_long_only_once_no_fallback_is_left() {
    let Runtime { peer, provider, .. } =
        &mut alone("[models.'q/*']\nfallback = ['q/n', 'q/last']").await;
    let session = peer.session(json!({"model": "q/n"})).await;
    peer.start_turn(&session, "hi").await;
    for (model, wait, delay_ms) in [("n", "0.01", 10), ("n", "3", 0), ("last", "30", 30_000)] {
        let request = provider.next().await;
        assert_eq!(request.body["model"], model);
        request.ask_to_wait(wait);
        assert_eq!(peer.event("retry").await["delay_ms"], delay_ms);
    }
}

#[tokio::test]
async fn if_all_fail_the_error_has_the_first_kind_and_the_words_of_each() {
    let (gateway, provider) = &mut behind_gateway(CHAIN).await;
    let run = gateway.runs().start(json!({"input": "hi"})).await;
    for (status, words) in
        [(401, "first words"), (400, "tools: second words"), (503, "third words")]
    {
        provider.next().await.refuse(status, JSON, words);
    }
    let error = run.reaches("failed").await["error"].take();
    assert_eq!(error["kind"], "provider_key");
    for part in ["providers.p.api_key", "first words", "q/n", "second words", "g/o", "third words"]
    {
        assert_has(&error["message"], part);
    }
    assert_eq!(run.records().await.last().unwrap()["model"], "p/m");
    // The operator must not be sent to correct the key of the last provider.
    gateway.logged(1, "the provider refused its API key").await;
    let log = gateway.log();
    assert_has(
        log.lines().find(|it| it.contains("refused its API key")).unwrap(),
        "provider=\"p\"",
    );
}

#[tokio::test]
async fn a_fallback_summarises_for_its_own_window_and_gets_the_schema_in_its_own_form() {
    let tables = "[models.'p/m']\nfallback = ['g/o']\n[models.'g/o']\ncontext_window = 4000\n";
    let Runtime { peer, provider, .. } = &mut alone(tables).await;
    let session = peer.session(json!({"model": "p/m"})).await;
    peer.start_turn(&session, "a long tale ".repeat(1500)).await;
    provider.next().await.say("Noted");
    peer.finish_turn().await;

    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    peer.ok(
        "turn/start",
        json!({"sessionId": session, "input": "How many?", "outputSchema": schema}),
    )
    .await;
    assert_has(first_is_down(provider).await, "a long tale");
    let mut request = next_on(provider, Api::Gemini).await;
    while request.body.to_string().contains("Now write the summary") {
        request.say("They told a story.");
        request = next_on(provider, Api::Gemini).await;
    }
    let sent = request.say(r#"{"n": 3}"#);
    assert_has(&sent["contents"], "They told a story.");
    assert_has(&sent["generationConfig"]["responseJsonSchema"], "integer");
    assert_eq!(peer.finish_turn().await.last().unwrap()["params"]["output"], json!({"n": 3}));
}

#[tokio::test]
async fn a_subagent_falls_back_by_itself() {
    let Runtime { peer, provider, .. } = &mut alone(CHAIN).await;
    let session = peer.session(json!({"model": "p/m", "subagents": true})).await;
    peer.start_turn(&session, "go").await;
    let jobs = json!({"subagents": [{"agent": "general", "task": "count"}]});
    provider.next().await.call(&[("dispatch_subagent", &jobs.to_string())]);
    let mut requests = [provider.next().await, provider.next().await];
    requests.sort_by_key(|it| it.body.to_string().contains("You are a subagent"));
    let [parent, child] = requests;
    parent.say("Waiting.");
    peer.event("parked").await;
    child.refuse(503, JSON, "down");
    next_on(provider, Api::Messages).await.say("Three");
    assert_has(next_on(provider, Api::ChatCompletions).await.say("Done"), "Three");
    let frames = peer.finish_turn().await;
    let mut nested = events(&frames, "subagent").into_iter().map(|it| &it["event"]);
    assert_eq!(nested.find(|it| it["type"] == "turn_usage").unwrap()["model"], "q/n");
    assert_eq!(of_each(&frames, "turn_usage", "model"), json!([null]));
}

#[tokio::test]
async fn a_continued_turn_keeps_its_fallback_while_the_config_has_it() {
    let mut host = Host::new(json!({"model": "p/m", "tools": [read_tool("t")]})).await;
    configure(host.home.path(), &(providers(&host.provider) + CHAIN));
    host.restart().await;
    host.start(json!({})).await;
    host.model().await.refuse(503, JSON, "down");
    let mut reply = host.model().await;
    reply.think_signed("Hm.", "signed-by-n");
    reply.call(&[("host__t", "{}")]);
    let call = host.event("tool_request").await;
    host.peer.respond(&call, "ok").await;
    let _cut_by_the_crash = host.model().await;

    host.crash_and_continue().await;
    let request = host.model().await;
    assert_eq!(request.api, Api::Messages);
    assert_has(&request.body, "signed-by-n");

    configure(host.home.path(), &providers(&host.provider));
    host.crash_and_continue().await;
    let mut reply = host.model().await;
    assert_eq!(reply.api, Api::ChatCompletions);
    assert!(!reply.body.to_string().contains("Hm."), "{}", reply.body);
    reply.delta(json!({"reasoning_content": "Mine."}));
    reply.call(&[("host__t", "{}")]);
    let call = host.event("tool_request").await;
    host.peer.respond(&call, "ok").await;
    assert_has(host.model().await.say("Done"), "Mine.");
    assert_eq!(host.completed().await["stopReason"], "completed");
}

#[tokio::test]
async fn a_runs_result_names_the_model_that_answered_even_with_no_usage_or_after_a_restart() {
    let tables = "[models.'p/m']\nfallback = ['p/spare']\n";
    let (mut gateway, mut provider) = behind_gateway(tables).await;
    let answer_without_usage = |mut reply: Exchange| reply.token("Done").finish_with("stop", None);
    let run = gateway.runs().start(json!({"input": "hi"})).await;
    first_is_down(&mut provider).await;
    answer_without_usage(provider.next().await);
    assert_eq!(run.result().await, "Done");
    assert_eq!(run.records().await.last().unwrap()["model"], "p/spare");

    // The new process knows of the fallback only from the journal.
    let run = gateway.runs().start(json!({"input": "hi", "tools": [read_tool("t")]})).await;
    first_is_down(&mut provider).await;
    provider.next().await.call(&[("host__t", "{}")]);
    run.pending().await;
    gateway.crash_and_restart().await;
    run.cancel().await;
    run.reaches("cancelled").await;
    assert_eq!(run.records().await.last().unwrap()["model"], "p/spare");
}

/// The first model calls a tool and then fails. The fallback goes on from the middle of that turn.
#[tokio::test]
async fn each_vendor_takes_over_a_turn_from_each_other() {
    let names = [
        "chat/gpt-5.4-mini",
        "chat/deepseek-v4-pro",
        "chat/mistral-large-latest",
        "responses/gpt-6-astra",
        "messages/claude-haiku-4-5",
        "messages/claude-sonnet-5-6",
        "gemini/gemini-3.5-flash",
    ];
    let calling = |id| [Step::Think("Hm.".into()), Step::call(id, "host__t", "{}")];
    let answering = [Step::Think("So.".into()), Step::Say("Done.".into())];
    let mut stage = Stage::new().await;
    let pairs = names.iter().flat_map(|first| names.iter().map(move |second| (first, second)));
    for (first, second) in pairs.filter(|(first, second)| first != second) {
        let table = format!("[models.'{first}']\nfallback = ['{second}']\n");
        stage.runtime.configure(&(models::providers(&stage.runtime.provider) + &table));
        let session = json!({
            "model": first, "tools": [read_tool("t")], "ephemeral": true, "settings": {"reasoningEffort": "low"},
        });
        let session = stage.runtime.peer.session(session).await;
        let turn = json!({"sessionId": session, "input": Stage::QUESTION});
        let replies = [&calling("Ab3dE6gH1")[..], Stage::OUTAGE, &calling("Ab3dE6gH2"), &answering];
        for replies in [&replies[..], &[&answering]] {
            let end = stage.play(turn.clone(), replies).await;
            stage.assert_no_foreseeable_refusal();
            assert_eq!(end["stopReason"], "completed", "{first}, {second}: {end}");
        }
    }
}
