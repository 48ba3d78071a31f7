//! `[models."…"]` tables, in a runtime with no gateway.

use crate::support::*;

/// `provider_keys` go in the provider's table, and `model_keys` in its models'.
async fn configured(provider_keys: &str, model_keys: &str) -> Runtime {
    let runtime = Runtime::ready().await;
    let provider = runtime.provider.table();
    runtime.configure(&format!("{provider}{provider_keys}\n[models.'p/*']\n{model_keys}"));
    runtime
}

#[tokio::test]
async fn every_api_gets_the_providers_max_tokens_and_has_extra_merged_in() {
    let extra = "extra = { tier = 'flex', stream_options.own = 1, generationConfig.seed = 7 }";
    for (api, limit) in [
        ("openai", "/max_tokens"),
        ("anthropic", "/max_tokens"),
        ("openai-responses", "/max_output_tokens"),
        ("google", "/generationConfig/maxOutputTokens"),
    ] {
        let keys = format!("api_type = '{api}'\nmax_tokens = 321");
        let Runtime { peer, provider, .. } = &mut configured(&keys, extra).await;
        let session = peer.session(json!({})).await;
        peer.start_turn(&session, "q").await;
        let body = provider.next().await.body;
        assert_eq!(body.pointer(limit), Some(&json!(321)), "{api}: {body}");
        let merged =
            json!({"tier": "flex", "stream_options": {"own": 1}, "generationConfig": {"seed": 7}});
        assert_includes(&body, &merged);
        assert_eq!(body["stream_options"]["include_usage"] == true, api == "openai");
    }
}

#[tokio::test]
async fn subagents_get_a_clients_settings_and_summaries_only_the_operators() {
    let keys = "temperature = 0.5\nextra = { tier = 'flex', parallel_tool_calls = false }";
    let Runtime { peer, provider, .. } = &mut configured("", keys).await;
    let options = json!({"subagents": true, "settings": {"temperature": 2, "maxTokens": 5}});
    let session = peer.session(options).await;
    let of_answers =
        json!({"temperature": 2.0, "max_tokens": 5, "tier": "flex", "parallel_tool_calls": false});
    peer.start_turn(&session, "one").await;
    let job = json!({"subagents": [{"agent": "general", "task": "the errand"}]}).to_string();
    provider.next().await.call(&[("dispatch_subagent", &job)]);
    let both = [provider.next().await, provider.next().await];
    assert!(both.iter().any(|it| !it.body.to_string().contains("dispatch_subagent")));
    both.iter().for_each(|request| assert_includes(&request.body, &of_answers));
    peer.ok("turn/interrupt", json!({"sessionId": session})).await;
    peer.finish_turn().await;

    peer.start_turn(&session, "two").await;
    provider.next().await.refuse(400, "text/plain", "the request exceeds the context size");
    let summary = provider.next().await.say("gist");
    assert_includes(&summary, &json!({"temperature": 0.5, "tier": "flex"}));
    assert_eq!([summary.get("max_tokens"), summary.get("parallel_tool_calls")], [None; 2]);
    assert_includes(&provider.next().await.body, &of_answers);
}

#[tokio::test]
async fn a_model_without_images_is_sent_none_and_the_user_is_told_once_of_each() {
    let keys = "images = false\n[models.'p/eyes']\nimages = true";
    let Runtime { peer, provider, .. } = &mut configured("", keys).await;
    let session = peer.session(json!({"tools": [read_tool("t")]})).await;
    let notices = |frames: &[Value]| json!(events(frames, "notice"));
    let question = json!([{"type": "text", "text": "look"}, image(b"one"), image(b"two")]);
    peer.start_turn(&session, question).await;
    let first = provider.next().await.call(&[("host__t", "{}")]);
    assert_has(first["messages"][1]["content"].as_str().unwrap(), "look\n(An image is left out");
    let frames = peer.until("item/tool_request").await;
    assert_has(notices(&frames), "p/m takes no images, so the conversation was sent without 2");
    assert_eq!(
        events(&frames, "request_provenance")[0]["images"].as_array().map_or(0, Vec::len),
        0
    );
    peer.respond(events(&frames, "tool_request")[0], json!([image(b"three")])).await;
    assert!(!provider.next().await.say("a").to_string().contains("base64"));
    assert_has(notices(&peer.finish_turn().await), "without an image");

    for (model, images) in [("p/m", 0), ("p/eyes", 3)] {
        peer.ok("session/model/set", json!({"sessionId": session, "model": model})).await;
        peer.start_turn(&session, "more").await;
        assert_eq!(provider.next().await.say("a").to_string().matches("base64").count(), images);
        assert_eq!(notices(&peer.finish_turn().await), json!([]));
    }
}

#[tokio::test]
async fn a_run_takes_settings_from_flags_and_its_thread_keeps_them() {
    let Runtime { provider, home, .. } = &mut configured("", "top_p = 0.5\ntemperature = 1").await;
    for flags in [&["--temperature", "0", "--max-tokens", "9"][..], &["--continue"]] {
        let args = [&["agent", "run", "--no-sandbox"], flags, &["task"]].concat();
        let answered = async { provider.next().await.say("a") };
        let (_, request) = tokio::join!(run(home.path(), &args), answered);
        assert_includes(&request, &json!({"temperature": 0.0, "top_p": 0.5, "max_tokens": 9}));
    }
}

#[tokio::test]
async fn max_tokens_leaves_a_quarter_of_the_window_whoever_set_it() {
    for (of_provider, settings) in
        [("max_tokens = 32000", json!({})), ("", json!({"maxTokens": 100_000}))]
    {
        let Runtime { peer, provider, .. } =
            &mut configured(of_provider, "context_window = 8000").await;
        let session = peer.session(json!({"settings": settings})).await;
        peer.start_turn(&session, "q").await;
        assert_eq!(provider.next().await.body["max_tokens"], 6000);
    }
}

/// Starts a turn for which the one before has to be summarised, and returns that request.
async fn request_for_summary(Runtime { peer, provider, .. }: &mut Runtime) -> Exchange {
    let session = peer.session(json!({})).await;
    peer.start_turn(&session, "the first words ".repeat(100)).await;
    provider.next().await.say("a");
    peer.finish_turn().await;
    peer.start_turn(&session, "the next words ".repeat(500)).await;
    let request = provider.next().await;
    assert_has(&request.body, "Now write the summary");
    request
}

#[tokio::test]
async fn a_refusal_is_not_taken_for_a_summary() {
    let mut runtime = configured("", "context_window = 2400").await;
    let mut request = request_for_summary(&mut runtime).await;
    request.delta(json!({"refusal": "I cannot help"}));
    request.finish("stop");
    let sent = runtime.provider.next().await.body.to_string();
    assert!(sent.contains("the first words") && !sent.contains("cannot help"), "{sent}");
}

#[tokio::test]
async fn a_summary_is_asked_for_again_without_a_setting_that_the_model_does_not_take() {
    let mut runtime = configured("", "context_window = 2400\ntemperature = 0.5").await;
    let request = request_for_summary(&mut runtime).await;
    request.refuse(400, "text/plain", "`temperature` is deprecated for this model.");
    let again = runtime.provider.next().await.say("gist");
    assert_eq!(again.get("temperature"), None);
    assert_has(again, "Now write the summary");
}
