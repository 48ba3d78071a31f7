//! Prices from LiteLLM's list, and budgets that lack one.

use std::fs;

use super::common::*;
use crate::support::*;

fn listed(provider: &RawProvider, list: &str) -> Setup {
    let address = provider.address;
    let setup = Setup::new().config(&format!(
        "[server]\nprices_file = 'prices.json'\n[limits]\ncost_per_day = 100\n\
         [providers.chat]\nbase_url = 'http://{address}/v1'\n\
         [providers.claude]\nbase_url = 'http://{address}'\napi_type = 'anthropic'\n\
         [providers.gemini]\nbase_url = 'http://{address}'\napi_type = 'google'\n\
         [models.'chat/tabled']\nprice = {PRICE}\n\
         [profiles.default]\nmodel = 'chat/plain'\nmodels = ['*']"
    ));
    fs::write(setup.home.path().join("prices.json"), list).unwrap();
    setup
}

fn list() -> String {
    let entry = |input: f64| json!({"input_cost_per_token": input, "output_cost_per_token": 0, "mode": "chat"});
    let list = json!({
        "sample_spec": {"input_cost_per_token": 0.0, "max_tokens": "LEGACY parameter"},
        "speech": {"input_cost_per_second": 0.01},
        "plain": entry(1e-6), "tabled": entry(1e-6), "both": entry(1e-6), "chat/both": entry(3e-6),
        "flash": entry(1e-6), "gemini/flash": entry(4e-6),
        "long": {
            "input_cost_per_token": 3e-6, "output_cost_per_token": 1.5e-5, "cache_read_input_token_cost": 3e-7,
            "cache_creation_input_token_cost": 3.75e-6, "input_cost_per_token_above_200k_tokens": 6e-6,
        },
    });
    list.to_string()
}

#[tokio::test]
async fn the_list_prices_each_model_that_has_no_table_and_one_that_it_lacks_is_refused() {
    let prompt = |input| Count { input, output: 1, ..Count::default() };
    for mark in ["", "\u{feff}"] {
        let mut provider = RawProvider::start().await;
        let gateway = listed(&provider, &(mark.to_owned() + &list())).start().await;
        let (caller, _lease) = Caller::leased(&gateway, &gateway.token).await;
        let mut due = Charge::default();
        for (api, model, count, cost) in [
            (Api::ChatCompletions, "plain", prompt(1000), 1_000_000),
            (Api::ChatCompletions, "both", prompt(1000), 3_000_000),
            (Api::ChatCompletions, "tabled", prompt(1000), 2_010_000),
            (Api::Gemini, "flash", prompt(1000), 4_000_000),
            (Api::Messages, "long", Count { cached: 100, written: 10, ..prompt(1000) }, 3_082_500),
            (Api::Messages, "long", prompt(200_001), 1_200_021_000),
        ] {
            let serve = async |call: Call| call.reply(200, whole(api, "hi", Some(count))).await;
            caller.ask_for(api, model, false, "hello").served(&mut provider, serve).await;
            due = due + Charge { cost, ..count.charge() };
            assert_charged(&gateway, &gateway.token, due).await;
        }
        for model in ["unlisted", "speech"] {
            let refusal =
                caller.ask_for(Api::Messages, model, false, "hello").refused(403, "model").await;
            let text = refusal.text().await.unwrap();
            assert!(text.contains(model) && text.contains("price"), "{text}");
        }
    }
}

#[tokio::test]
async fn a_budget_with_a_model_that_has_no_price_is_a_config_error_that_names_the_model() {
    let provider = RawProvider::start().await;
    let refusal = async |setup: Setup| Gateway::start(setup).await.err().expect("it started");
    let priced = tables(&format!("http://{}", provider.address), "");
    let with = |config: String, budget: &str| Setup::new().config(&config).config(budget);
    for (from, to, name, budget) in [
        ("model = 'chat/m'", "model = 'chat/dear'", "chat/dear", "[limits]\ncost_per_day = 1"),
        ("'claude/m',", "'claude/dear',", "claude/dear", "[tenant_limits]\ncost_per_month = 1"),
        ("'claude/m',", "'claude/*',", "claude/*", "[plans.p]\nscope = 'p'\ncost_per_day = 1"),
        (
            "'chat/m']",
            "'chat/m']\nfallback = ['claude/spare']",
            "claude/spare",
            "[limits]\ncost_per_month = 1",
        ),
    ] {
        let log = refusal(with(priced.replace(from, to), budget)).await;
        assert_has(log, &format!("`{name}` has no price"));
    }
    let unlisted = listed(&provider, &list()).set("profiles.default.model", "chat/unlisted");
    assert_has(refusal(unlisted).await, "`chat/unlisted` has no price");
    assert_has(refusal(listed(&provider, "<html>")).await, "server.prices_file");
}
