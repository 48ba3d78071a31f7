//! Adding to a run's input while it is open.

use super::common::*;
use crate::support::*;

async fn steers(gateway: &Gateway) -> Vec<Value> {
    let steers = messages(gateway, "t").await.into_iter().filter(|it| it["origin"] == "steer");
    steers.map(|mut it| it["content"].take()).collect()
}

/// Answers the model's requests until one has `last`. Returns that request's messages as text.
async fn until_the_model_sees(provider: &mut Provider, last: &str) -> String {
    loop {
        let request = provider.next().await;
        let messages = request.conversation().to_string();
        if messages.contains(last) {
            request.say("done");
            return messages;
        }
        request.call(&[("any", "{}")]);
    }
}

#[tokio::test]
async fn steers_reach_a_running_model_in_order_and_once_even_after_a_crash() {
    for crashes in [false, true] {
        let mut provider = Provider::start().await;
        let mut gateway = parking().provider(&provider).start().await;
        let run = gateway.runs().start(json!({"input": "go", "threadId": "t"})).await;
        let reply = provider.next().await;
        for input in ["first steer", "second steer"] {
            let (status, steered) = run.steer(input).await;
            assert_eq!((status, &steered["status"]), (202, &json!("running")));
        }
        if crashes {
            gateway.crash_and_restart().await;
        }
        reply.call(&[("any", "{}")]);
        let seen = until_the_model_sees(&mut provider, "second steer").await;
        assert_eq!(seen.matches(" steer").count(), 2, "{seen}");
        assert_eq!(run.result().await, "done");
        assert_eq!(steers(&gateway).await, ["first steer", "second steer"]);
    }
}

#[tokio::test]
async fn a_parked_run_keeps_a_steer_until_it_is_answered() {
    let mut provider = Provider::start().await;
    let mut gateway = parking().provider(&provider).start().await;
    let run = gateway.runs().start(calling(json!({"threadId": "t"}))).await;
    provider.next().await.call(&[("host__t", "{}")]);
    let request = run.pending().await;
    until_no_lease(&gateway).await;
    let (status, steered) = run.steer("be brief").await;
    assert_eq!((status, &steered["pending"]), (202, &json!([request])));
    gateway.crash_and_restart().await;
    run.respond(&request, "found").await;
    assert_has(provider.next().await.say("done")["messages"].take(), "be brief");
    run.result().await;
    assert_eq!(steers(&gateway).await, ["be brief"]);
}

#[tokio::test]
async fn a_queued_run_takes_a_steer_when_it_starts() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let body = json!({"input": "go", "threadId": "t", "onBusy": "enqueue"});
    gateway.runs().start(body.clone()).await;
    let (first, queued) = (provider.next().await, gateway.runs().start(body).await);
    let (status, steered) = queued.steer("be brief").await;
    assert_eq!((status, &steered["status"]), (202, &json!("queued")));
    first.say("one");
    until_the_model_sees(&mut provider, "be brief").await;
    queued.result().await;
    assert_eq!(steers(&gateway).await, ["be brief"]);
}

#[tokio::test]
async fn a_steer_that_races_the_end_is_used_refused_or_given_back() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().without_rates().provider(&provider).start().await;
    let (mut accepted, mut number) = (Vec::new(), 0);
    for _ in 0..5 {
        let run = gateway.runs().start(json!({"input": "go", "threadId": "t"})).await;
        provider.next().await.say("done");
        let steering = async {
            // Three at most, since each may make the run go on.
            for _ in 0..3 {
                number += 1;
                match run.steer(&format!("steer {number}")).await {
                    (202, _) => accepted.push(json!(format!("steer {number}"))),
                    refused => drop(assert_refused(refused, 409, "run_ended")),
                }
            }
            run.result().await
        };
        let answering = async {
            loop {
                provider.next().await.say("done");
            }
        };
        tokio::select! { _ = steering => {}, () = answering => {} }
        assert_refused(run.steer("too late").await, 409, "run_ended");
        for record in run.records().await.iter().filter(|it| it["type"] == "input_error") {
            let given_back =
                accepted.iter().position(|it| record.to_string().contains(&it.to_string()));
            accepted.remove(given_back.unwrap_or_else(|| panic!("{record}")));
        }
    }
    assert_eq!(steers(&gateway).await, accepted);
}
