//! Anthropic's rules: signed thinking, caching, stop reasons, settings and images.

use std::collections::HashMap;

use crate::support::*;

const NEWEST: &str = "claude-sonnet-5-6";

/// The session `t` on a model that signs its thinking, and holds each request to what it signed.
struct Claude {
    runtime: Runtime,
    /// For each signature, all that came before its block.
    signed: HashMap<String, Value>,
}

impl Claude {
    async fn start(model: &str, config: &str) -> Self {
        let mut runtime = Runtime::ready().await;
        runtime.configure(&format!("{}api_type = 'anthropic'\n{config}", runtime.provider.table()));
        let options =
            json!({"threadId": "t", "model": format!("p/{model}"), "tools": [read_tool("t")]});
        runtime.peer.session(options).await;
        Self { runtime, signed: HashMap::new() }
    }

    async fn ask(&mut self, mut params: Value) -> Exchange {
        params["sessionId"] = json!("t");
        params.as_object_mut().unwrap().entry("input").or_insert(json!("Go"));
        self.runtime.peer.ok("turn/start", params).await;
        self.runtime.provider.next().await
    }

    async fn change(&mut self, method: &str, mut params: Value) {
        params["sessionId"] = json!("t");
        self.runtime.peer.ok(method, params).await;
    }

    /// Begins the reply with thinking. Returns the signatures in the request, which must all be valid.
    fn think(&mut self, reply: &mut Exchange, signature: &str) -> String {
        let messages = reply.body["messages"].as_array().unwrap();
        let before = |count| json!([reply.body["tools"], reply.body["system"], messages[..count]]);
        let mut sent = String::new();
        for (index, message) in messages.iter().enumerate() {
            if let Some(signature) = message["content"][0]["signature"].as_str() {
                assert_eq!(self.signed[signature], before(index), "{signature}");
                sent += signature;
            }
        }
        self.signed.insert(signature.into(), before(messages.len()));
        reply.think_signed("Hm.", signature);
        sent
    }

    async fn answer(&mut self, mut reply: Exchange, signature: &str) -> String {
        let sent = self.think(&mut reply, signature);
        reply.say("Yes.");
        self.runtime.peer.finish_turn().await;
        sent
    }

    async fn turn(&mut self, params: Value, signature: &str) -> String {
        let reply = self.ask(params).await;
        self.answer(reply, signature).await
    }

    /// Ends `reply` with a call, answers that, and returns the next request.
    async fn step(&mut self, reply: Exchange, result: impl Into<Value>) -> Exchange {
        reply.call(&[("host__t", "{}")]);
        let request = self.runtime.peer.event("tool_request").await;
        self.runtime.peer.respond(&request, result).await;
        self.runtime.provider.next().await
    }
}

fn blocks(request: &Exchange, message: usize) -> Vec<String> {
    let blocks = request.body["messages"][message]["content"].as_array().unwrap().iter();
    let word = |it: &Value| {
        ["signature", "text", "id"].iter().find_map(|key| it[key].as_str().map(String::from))
    };
    blocks.map(|it| word(it).unwrap()).collect()
}

#[tokio::test]
async fn blocks_go_back_in_their_order_even_from_another_process() {
    let mut claude = Claude::start(NEWEST, "").await;
    let mut reply = claude.ask(json!({})).await;
    reply.think_signed("", "s1").token("Först").tool_call("u1", "host__t", "{}");
    reply.think_signed("Hm.", "s2").token("then").tool_call("u2", "host__t", "{\"n\": 1.50}");
    reply.finish("tool_calls");
    for _ in 0..2 {
        answer_call(&mut claude.runtime.peer, "ok").await;
    }
    let mut reply = claude.runtime.provider.next().await;
    let order = ["s1", "Först", "u1", "s2", "then", "u2"];
    assert_eq!(blocks(&reply, 1), order);
    // The API refuses a message that ends in thinking, as this cut one does.
    reply.think_signed("Hm.", "s3").token("Done").think_signed("But", "");
    reply.finish("length");
    claude.runtime.peer.finish_turn().await;

    let (peer, process) = claude.runtime.sibling().await;
    (claude.runtime.peer, claude.runtime.process) = (peer, Some(process));
    claude.change("session/resume", json!({})).await;
    let request = claude.ask(json!({})).await;
    assert_eq!(blocks(&request, 1), order);
    assert_eq!(blocks(&request, 3), ["s3", "Done"]);
}

#[tokio::test]
async fn thinking_is_sent_exactly_while_all_before_it_is_unchanged() {
    let mut claude = Claude::start(NEWEST, "").await;
    let plain = || json!({});
    assert_eq!(claude.turn(plain(), "a").await, "");
    assert_eq!(claude.turn(plain(), "b").await, "a");
    assert_eq!(claude.turn(json!({"history": {"keep": 2}}), "c").await, "a", "regenerated");

    claude.change("session/model/set", json!({"model": "p/claude-opus-5-6"})).await;
    assert_eq!(claude.turn(plain(), "x").await, "", "another model");
    claude.change("session/model/set", json!({"model": format!("p/{NEWEST}")})).await;
    assert_eq!(claude.turn(plain(), "d").await, "ac", "and back");

    claude.change("session/tools/set", json!({"tools": [read_tool("t"), read_tool("u")]})).await;
    assert_eq!(claude.turn(plain(), "e").await, "", "other tools");
    assert_eq!(claude.turn(plain(), "f").await, "e");
    claude.change("session/tools/set", json!({"tools": [read_tool("t")]})).await;
    assert_eq!(claude.turn(plain(), "g").await, "acd", "the first tools again");

    let fork = claude.runtime.peer.ok("session/fork", json!({"sessionId": "t"})).await;
    claude.runtime.peer.start_turn(&fork["sessionId"], "Go").await;
    let reply = claude.runtime.provider.next().await;
    assert_eq!(claude.answer(reply, "y").await, "acdg", "forked");

    claude.ask(plain()).await.refuse(400, "text/plain", "prompt is too long");
    let summary = claude.runtime.provider.next().await.say("They talked.");
    assert!(summary.get("cache_control").is_none(), "nothing would read that cache");
    let reply = claude.runtime.provider.next().await;
    assert!(reply.body["messages"].as_array().unwrap().len() > 1, "an answer is kept");
    assert_eq!(claude.answer(reply, "h").await, "", "compacted");
    assert_eq!(claude.turn(plain(), "i").await, "h");
}

#[tokio::test]
async fn a_steer_leaves_the_thinking_after_it_valid_in_later_turns() {
    let mut claude = Claude::start(NEWEST, "").await;
    let mut reply = claude.ask(json!({})).await;
    claude.think(&mut reply, "a");
    claude.change("turn/steer", json!({"input": "In French"})).await;
    let reply = claude.step(reply, "ok").await;
    assert_eq!(claude.answer(reply, "b").await, "a");
    assert_eq!(claude.turn(json!({}), "c").await, "ab");
}

#[tokio::test]
async fn a_model_that_checks_nothing_keeps_its_thinking_after_a_change() {
    for (model, signature, kept) in [
        ("claude-sonnet-4-6", "s", 2),
        ("deepseek-v4-pro", "s", 2),
        ("local", "", 2),
        ("a-proxys-alias", "s", 1),
    ] {
        let mut claude = Claude::start(model, "").await;
        claude.turn(json!({}), signature).await;
        claude.change("session/tools/set", json!({"tools": []})).await;
        assert_eq!(blocks(&claude.ask(json!({})).await, 1).len(), kept, "{model}");
    }
}

#[tokio::test]
async fn thinking_that_was_saved_without_its_order_or_digest_goes_only_where_it_is_safe() {
    for (model, expected) in [("claude-sonnet-4-6", &["old", "Yes."][..]), (NEWEST, &["Yes."])] {
        let mut claude = Claude::start(model, "").await;
        claude.turn(json!({}), "old").await;
        let file = claude.runtime.home.path().join(".local/share/jangate/threads/t.jsonl");
        let saved = std::fs::read_to_string(&file).unwrap();
        assert!(saved.contains("block_order") && saved.contains("thinking_bound_to"));
        let older = saved.replace("block_order", "_lock_order").replace("_bound_to", "_found_to");
        std::fs::write(file, older).unwrap();
        let (peer, process) = claude.runtime.sibling().await;
        (claude.runtime.peer, claude.runtime.process) = (peer, Some(process));
        claude.change("session/resume", json!({})).await;
        assert_eq!(blocks(&claude.ask(json!({})).await, 1), expected);
    }
}

#[tokio::test]
async fn a_signature_that_is_refused_all_the_same_costs_one_request() {
    let mut claude = Claude::start(NEWEST, "").await;
    claude.turn(json!({}), "a").await;
    let words = "messages.1.content.0: Invalid `signature` in `thinking` block";
    claude.ask(json!({})).await.refuse(400, "text/plain", words);
    let reply = claude.runtime.provider.next().await;
    assert_eq!(claude.answer(reply, "b").await, "");
    assert_eq!(claude.turn(json!({}), "c").await, "b");
}

#[tokio::test]
async fn a_server_that_demands_thinking_in_each_answer_gets_it() {
    let mut claude = Claude::start("deepseek-v4-pro", "").await;
    let said = json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes."}]);
    let words = "The `content[].thinking` in the thinking mode must be passed back to the API.";
    let request = claude.ask(json!({"history": {"keep": 0, "messages": said}})).await;
    request.refuse(400, "text/plain", words);
    assert_eq!(blocks(&claude.runtime.provider.next().await, 1), ["", "Yes."]);
}

#[tokio::test]
async fn caching_is_on_unless_it_is_turned_off_or_refused() {
    for (key, expected) in [
        ("", json!({"type": "ephemeral"})),
        ("cache = '1h'", json!({"type": "ephemeral", "ttl": "1h"})),
        ("cache = 'off'", Value::Null),
    ] {
        let mut claude = Claude::start(NEWEST, &format!("[models.'p/*']\n{key}")).await;
        assert_eq!(claude.ask(json!({})).await.body["cache_control"], expected);
    }

    let mut claude = Claude::start("local", "").await;
    let words = "cache_control: Extra inputs are not permitted";
    claude.ask(json!({})).await.refuse(400, "text/plain", words);
    assert!(claude.runtime.provider.next().await.say("Yes.").get("cache_control").is_none());
    claude.runtime.peer.finish_turn().await;
    // The thread remembers it, even once a summary covers the turn that was refused.
    claude.turn(json!({}), "a").await;
    claude.turn(json!({}), "b").await;
    let request = claude.ask(json!({})).await;
    request.refuse(400, "text/plain", "prompt is too long");
    claude.runtime.provider.next().await.say("They talked.");
    claude.runtime.provider.next().await.say("Yes.");
    claude.runtime.peer.finish_turn().await;
    assert!(claude.ask(json!({})).await.body.get("cache_control").is_none());
}

#[tokio::test]
async fn calls_run_only_after_tool_use() {
    let mut claude = Claude::start(NEWEST, "").await;
    let mut reply = claude.ask(json!({})).await;
    for (given, reported, saved_as, keeps_call) in [
        ("refusal", "refusal", "error", false),
        ("max_tokens", "length", "length", true),
        ("model_context_window_exceeded", "model_context_window_exceeded", "length", true),
        ("schema_enforcement_failed", "schema_enforcement_failed", "error", true),
        ("pause_turn", "pause_turn", "error", true),
        ("end_turn", "incomplete", "error", true),
    ] {
        reply.tool_call(given, "host__t", "{}");
        reply.finish(given);
        let frames = claude.runtime.peer.finish_turn().await;
        assert!(events(&frames, "tool_request").is_empty(), "{given}");
        let notice = &events(&frames, "notice")[0]["text"];
        assert_has(notice, &format!("({reported}). None of its tool calls was run"));
        assert_eq!(events(&frames, "done")[0]["stop_reason"], reported);
        assert_eq!(claude.runtime.peer.saved("t").await.pop().unwrap()["stop_reason"], saved_as);

        reply = claude.ask(json!({})).await;
        let messages = reply.body["messages"].as_array().unwrap().iter();
        let mut blocks = messages.flat_map(|it| it["content"].as_array().unwrap());
        let result = blocks.find(|it| it["tool_use_id"] == given);
        assert_eq!(result.is_some(), keeps_call, "{given}");
        result.into_iter().for_each(|it| assert_has(it, "was not run"));
    }
}

#[tokio::test]
async fn each_generation_gets_its_own_form_of_effort_and_a_limit_within_its_ceiling() {
    let adaptive = json!({"type": "adaptive", "display": "summarized"});
    let budget = |tokens: u32| json!({"type": "enabled", "budget_tokens": tokens});
    let high = "reasoning_effort = 'high'";
    for (model, keys, expected) in [
        (NEWEST, "", json!([64000, null, null])),
        (NEWEST, high, json!([64000, adaptive, "high"])),
        (NEWEST, "context_window = 40000", json!([10000, null, null])),
        (
            "claude-sonnet-4-6",
            "reasoning_effort = 'none'",
            json!([64000, {"type": "disabled"}, null]),
        ),
        ("claude-haiku-4-5", high, json!([32000, budget(16384), null])),
        (
            "claude-haiku-4-5",
            &format!("{high}\nmax_tokens = 4000"),
            json!([4000, budget(3000), null]),
        ),
        ("claude-haiku-4-5", &format!("{high}\nmax_tokens = 1024"), json!([1024, null, null])),
        ("claude-3-haiku-20240307", high, json!([4096, null, null])),
        ("deepseek-v4-pro", high, json!([8192, budget(6144), "high"])),
    ] {
        let mut claude = Claude::start(model, &format!("[models.'p/*']\n{keys}")).await;
        let body = claude.ask(json!({})).await.say("Yes.");
        let sent = json!([body["max_tokens"], body["thinking"], body["output_config"]["effort"]]);
        assert_eq!(sent, expected, "{model} {keys}");
    }
}

#[tokio::test]
async fn the_user_is_told_of_an_effort_that_is_not_sent_as_it_was_set() {
    for (model, words, temperature) in [
        ("claude-3-5-haiku", "so that is left out", json!(0.5)),
        ("deepseek-v4-pro", "so it gets low", json!(0.5)),
        ("claude-sonnet-4-6", "so it gets low", json!(null)),
    ] {
        let config = "[models.'p/*']\nreasoning_effort = 'minimal'\ntemperature = 0.5";
        let mut claude = Claude::start(model, config).await;
        assert_eq!(claude.ask(json!({})).await.say("Yes.")["temperature"], temperature);
        let frames = claude.runtime.peer.finish_turn().await;
        assert_has(&events(&frames, "notice")[0]["text"], &format!("minimal, {words}"));
    }
}

#[tokio::test]
async fn a_budget_is_left_out_of_a_tool_loop_that_began_without_thinking() {
    for thinks in [true, false] {
        let config = "[models.'p/*']\nreasoning_effort = 'low'";
        let mut claude = Claude::start("claude-haiku-4-5", config).await;
        let mut reply = claude.ask(json!({})).await;
        if thinks {
            reply.think("Hm.");
        }
        for _ in 0..2 {
            reply = claude.step(reply, "ok").await;
            assert_eq!(reply.body.get("thinking").is_some(), thinks);
        }
    }
}

#[tokio::test]
async fn thinking_tokens_are_in_the_usage() {
    let mut claude = Claude::start(NEWEST, "").await;
    let mut reply = claude.ask(json!({})).await;
    let usage = json!({"output_tokens": 9, "output_tokens_details": {"thinking_tokens": 6}});
    reply.chunk(
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}),
    );
    reply.chunk(json!({"type": "message_stop"}));
    let reported = claude.runtime.peer.event("turn_usage").await;
    assert_includes(&reported["usage"], &json!({"completion_tokens": 9, "reasoning_tokens": 6}));
}

#[tokio::test]
async fn beyond_twenty_images_the_oldest_go_if_one_is_large() {
    for (side, expected) in [(2000_u32, [8, 16, 24, 32, 40]), (2001, [8, 16, 10, 18, 10])] {
        let header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";
        let png = image(&[&header[..], &side.to_be_bytes(), &1_u32.to_be_bytes()].concat());
        let mut claude = Claude::start(NEWEST, "").await;
        let mut reply = claude.ask(json!({})).await;
        for count in expected {
            claude.think(&mut reply, &format!("s{}", claude.signed.len()));
            reply = claude.step(reply, vec![png.clone(); 8]).await;
            assert_eq!(reply.body.to_string().matches(r#""type":"image""#).count(), count);
            let newest = reply.body["messages"].as_array().unwrap().last().unwrap();
            assert!(!newest.to_string().contains("left out"));
        }
    }
}
