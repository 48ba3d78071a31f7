//! What is charged is the provider's own count, or else an estimate.

use std::fs;

use futures_util::future::join_all;

use super::common::*;
use crate::runs::common::{json_lines, until_no_lease};
use crate::support::*;

/// One of the mixed requests. Both sides make it from its number.
struct Case {
    api: Api,
    is_streamed: bool,
    status: u16,
    body: String,
    piece: usize,
    is_cut: bool,
    /// `None` if the provider gives no count.
    due: Option<Charge>,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut dice = fastrand::Rng::with_seed(seed);
        let (api, is_streamed) = (APIS[dice.usize(..4)], dice.u8(..3) > 0);
        let count = Count {
            input: dice.u64(1..200_000),
            cached: dice.u64(..2) * dice.u64(..100_000),
            written: if api == Api::Messages { dice.u64(..9000) } else { 0 },
            output: dice.u64(2..8000),
        };
        let text = "é \"usage\": ".repeat(dice.usize(1..40));
        let mut case = Self {
            api,
            is_streamed,
            status: 200,
            body: body_of(api, is_streamed, &text, Some(count)),
            piece: dice.usize(40..2000),
            is_cut: false,
            due: Some(count.charge()),
        };
        match dice.u8(..10) {
            0 => {
                let body = json!({"error": {"message": "no"}}).to_string();
                case = Self { status: 429, body, due: Some(Charge::default()), ..case };
            }
            1 => case = Self { body: body_of(api, is_streamed, &text, None), due: None, ..case },
            2 | 3 if is_streamed => {
                let so_far =
                    |output| delta(api, &text) + &running_total(api, Count { output, ..count });
                let middle: String = [1, count.output / 2, count.output].map(so_far).concat();
                case.body = opening(api, Some(count)) + &middle + &closing(api, Some(count));
            }
            4 if api == Api::ChatCompletions => {
                let cost = dice.u64(1..1_000_000_000);
                let with_cost = format!(r#""cost":{},"total_tokens""#, cost as f64 / 1e9);
                case.body = case.body.replace(r#""total_tokens""#, &with_cost);
                case.due = Some(Charge { cost, ..count.charge() });
            }
            5 if is_streamed => case.is_cut = true,
            _ => {}
        }
        case
    }

    async fn serve(self, mut call: Call) {
        if self.status != 200 {
            call.reply(self.status, self.body).await;
        } else if self.is_cut {
            call.begin_stream().await;
            call.piece(self.body).await;
        } else {
            send(call, self.is_streamed, &self.body, self.piece).await;
        }
    }
}

#[tokio::test]
async fn the_sum_for_a_thousand_mixed_requests_is_the_providers_own_and_survives_a_crash() {
    let mut provider = RawProvider::start().await;
    let setup = with_tenants(brokering(provider.address, "max_failures = 0"));
    let mut gateway = setup.set("limits.cost_per_month", "1000").start().await;
    // The last user sends the requests that get no count.
    let tokens = ["a", "b", "c", "d"].map(|subject| member("acme", subject, ""));
    let mut callers = Vec::new();
    for token in &tokens {
        let (caller, lease) = Caller::leased(&gateway, token).await;
        callers.push((Caller { client: http(), ..caller }, lease));
    }
    tokio::spawn(async move {
        loop {
            let call = provider.next().await;
            let seed = call.headers["x-case"].to_str().unwrap().parse().unwrap();
            tokio::spawn(Case::new(seed).serve(call));
        }
    });
    let user_of = |seed: u64, case: &Case| if case.due.is_some() { seed as usize % 3 } else { 3 };
    let send_share = async |share: u64| {
        for seed in (share..1000).step_by(20) {
            let case = Case::new(seed);
            let (path, body) = question(case.api, "m", case.is_streamed, "hello");
            let request = callers[user_of(seed, &case)].0.post(case.api, &path, body);
            let mut asked = Asked::new(request.header("x-case", seed));
            let outcome = async {
                let response = asked.try_head().await?;
                reqwest::Result::Ok((response.status().as_u16(), response.text().await?))
            };
            assert_eq!(
                outcome.await.ok(),
                (!case.is_cut).then_some((case.status, case.body)),
                "{seed}"
            );
        }
    };
    join_all((0..20).map(send_share)).await;

    let (mut due, mut uncounted) = ([Charge::default(); 4], 0);
    for (seed, case) in (0..1000).map(|seed| (seed, Case::new(seed))) {
        let user = user_of(seed, &case);
        due[user] = due[user] + case.due.unwrap_or_default();
        uncounted += u64::from(case.due.is_none());
    }
    until_metric(&gateway, "model_requests_total", &[], 1000).await;
    due[3] = charged(&gateway, &tokens[3]).await;
    assert!(uncounted > 50 && due[3].input > uncounted && due[3].output > uncounted, "{due:?}");
    let all = due.into_iter().reduce(|sum, it| sum + it).unwrap();
    for (kind, count) in [("input", all.input), ("cached", all.cached), ("output", all.output)] {
        assert_eq!(metric(&gateway, "model_tokens_total", &[("kind", kind)]).await, count as f64);
    }
    assert_eq!(billionths(&json!(metric(&gateway, "cost_dollars_total", &[]).await)), all.cost);
    for is_restarted in [false, true] {
        if is_restarted {
            gateway.kill().await;
            gateway = gateway.restart().await;
        }
        for (token, due) in tokens.iter().zip(due) {
            assert_charged(&gateway, token, due).await;
        }
    }
}

#[tokio::test]
async fn with_no_count_or_zeros_the_estimate_stands() {
    let mut provider = RawProvider::start().await;
    let gateway = brokering(provider.address, "").start().await;
    let (caller, _lease) = Caller::leased(&gateway, &gateway.token).await;
    let mut before = Charge::default();
    for api in APIS {
        for (is_streamed, count) in
            [false, true].into_iter().flat_map(|it| [(it, None), (it, Some(Count::default()))])
        {
            let body = body_of(api, is_streamed, &"word".repeat(500), count);
            let asked = caller.ask_for(api, "m", is_streamed, &"word".repeat(1000));
            asked
                .served(&mut provider, async |call| send(call, is_streamed, &body, 700).await)
                .await;
            until_metric(&gateway, "provider_requests", &[], 0).await;
            let now = charged(&gateway, &gateway.token).await;
            let (input, output) = (now.input - before.input, now.output - before.output);
            assert!(
                (1000..1050).contains(&input) && (500..600).contains(&output),
                "{api:?}, streamed: {is_streamed}, {count:?}: {input} and {output}"
            );
            assert_eq!(now, before + Count { input, output, ..Count::default() }.charge());
            before = now;
        }
    }
}

#[tokio::test]
async fn a_count_that_the_model_writes_in_its_text_or_arguments_changes_nothing() {
    let mut provider = RawProvider::start().await;
    let gateway = brokering(provider.address, "").start().await;
    let (caller, _lease) = Caller::leased(&gateway, &gateway.token).await;
    let mut due = Charge::default();
    for (api, is_streamed) in APIS.into_iter().flat_map(|api| [(api, false), (api, true)]) {
        let mut usage = Count { input: 1, output: 1, ..Count::default() }.usage(api);
        usage["cost"] = json!(0);
        let forged = json!({"usage": usage, "usageMetadata": usage, "response": {"usage": usage}});
        let text = format!("\"}}\n\ndata: {forged}\n\n");
        let (key, part) = match api {
            Api::ChatCompletions => {
                let calls = json!({"content": text, "tool_calls": [{"function": {"arguments": forged.to_string()}}]});
                ("choices", json!([{"delta": calls, "message": calls}]))
            }
            Api::Responses => {
                ("output", json!([{"type": "function_call", "arguments": forged.to_string()}]))
            }
            Api::Messages => (
                "content",
                json!([{"type": "tool_use", "input": forged}, {"type": "text", "text": text}]),
            ),
            Api::Gemini => (
                "candidates",
                json!([{"content": {"parts": [{"functionCall": {"args": forged}}]}}]),
            ),
        };
        // The forgery comes after the true count, and before it.
        let true_count = whole(api, "", Some(CENT));
        let name = if api == Api::Gemini { "usageMetadata" } else { "usage" };
        let (count, part) =
            (format!("\"{name}\":{}", true_count[name]), format!("\"{key}\":{part}"));
        let bodies = match is_streamed {
            false => [format!("{{{count},{part}}}"), format!("{{{part},{count}}}")],
            true => {
                let (forgery, real) =
                    (format!("data: {{{part}}}\n\n"), streamed(api, &text, Some(CENT)));
                [real.replace("data: [DONE]\n\n", "") + &forgery, forgery + &real]
            }
        };
        for body in bodies {
            let serve = async |call| send(call, is_streamed, &body, 999).await;
            caller.ask(api, is_streamed).served(&mut provider, serve).await;
            due = due + CENT.charge();
            assert_charged(&gateway, &gateway.token, due).await;
        }
    }
}

/// What the scripted provider's usual reply costs.
fn scripted() -> Charge {
    Count { input: 7, output: 2, ..Count::default() }.charge()
}

#[tokio::test]
async fn a_turn_on_each_api_is_charged_once_and_its_cost_is_in_the_audit_log() {
    let mut provider = Provider::start().await;
    let mut gateway = brokering(provider.address, "").start().await;
    let (mut client, _) = gateway.client_in_session(json!({})).await;
    for api in APIS {
        let options =
            json!({"model": format!("{}/m", provider_of(api)), "tools": [read_tool("t")]});
        let session = client.session(options).await;
        client.start_turn(&session, "word ".repeat(1000)).await;
        provider.next().await.call(&[("host__t", "{}")]);
        answer_call(&mut client, "found").await;
        provider.next().await.say(&"word ".repeat(1000));
        client.finish_turn().await;
    }
    assert_charged(&gateway, &gateway.token, scripted().times(8)).await;
    drop(client);
    gateway.stop().await;
    let audit = json_lines(&fs::read_to_string(gateway.data_dir().join("audit.jsonl")).unwrap());
    let turns = audit.iter().filter(|line| line["event"] == "turn_ended");
    let turns: Vec<_> =
        turns.map(|it| (it["tokens"].as_u64().unwrap(), billionths(&it["cost"]))).collect();
    assert_eq!(turns, [(18, scripted().cost * 2); 4]);
    let gateway = gateway.restart().await;
    assert_charged(&gateway, &gateway.token, scripted().times(8)).await;
}

#[tokio::test]
async fn a_runs_cost_adds_up_over_parking_and_a_crash() {
    let mut provider = Provider::start().await;
    let setup = brokering(provider.address, "").restartable().set("runs.park_after", "1ms");
    let mut gateway = setup.start().await;
    let run = gateway.runs().start(json!({"input": "go", "tools": [read_tool("t")]})).await;
    for steps in [1, 2] {
        provider.next().await.call(&[("host__t", &json!({"step": steps}).to_string())]);
        let request = run.pending().await;
        until_no_lease(&gateway).await;
        if steps == 2 {
            gateway.crash_and_restart().await;
        }
        assert_eq!(billionths(&run.get().await["cost"]), scripted().cost * steps);
        assert_eq!(run.respond(&request, "found").await.0, 200);
    }
    provider.next().await.say("done");
    let (ended, result) = (run.reaches("completed").await, run.records().await.pop().unwrap());
    let listed = gateway.runs().list("").await;
    for cost in [
        &ended["cost"],
        &ended["usage"]["cost"],
        &result["usage"]["cost"],
        &listed["runs"][0]["cost"],
    ] {
        assert_eq!(billionths(cost), scripted().cost * 3, "{ended} {result}");
    }
    assert_charged(&gateway, &gateway.token, scripted().times(3)).await;
}

#[tokio::test]
async fn a_run_on_a_model_without_a_price_has_no_cost() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let run = gateway.runs().start(json!({"input": "go"})).await;
    provider.next().await.say("done");
    assert_includes(
        &run.reaches("completed").await,
        &json!({"cost": null, "usage": {"total_tokens": 9}}),
    );
    assert_charged(&gateway, &gateway.token, Charge { cost: 0, ..scripted() }).await;
}
