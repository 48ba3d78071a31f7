//! `kill -9` of the gateway, and of a run's child, at each stage of a run.

use rustix::process::Signal;

use super::common::*;
use crate::support::*;

#[derive(Clone, Copy)]
enum Victim {
    Gateway,
    Child,
}

const VICTIMS: [Victim; 2] = [Victim::Gateway, Victim::Child];

struct Scene {
    gateway: Gateway,
    provider: Provider,
    run: Run,
    victim: Victim,
    /// Which of this gateway's leases the run has.
    lease: usize,
}

impl Scene {
    async fn start(victim: Victim, setup: Setup, body: Value) -> Self {
        let provider = Provider::start().await;
        let gateway =
            setup.restartable().set("runs.park_after", "1h").provider(&provider).start().await;
        let run = gateway.runs().start(with(body, json!({"input": "go", "threadId": "t"}))).await;
        Self { gateway, provider, run, victim, lease: 1 }
    }

    async fn crash(&mut self) {
        match self.victim {
            Victim::Gateway => self.gateway.crash_and_restart().await,
            Victim::Child => {
                process::signal(self.gateway.child(self.lease).await, Signal::KILL);
                self.gateway.logged(self.lease, "lease ended").await;
                self.lease += 1;
            }
        }
    }

    /// Ends the run with the answer `done`, and returns the conversation that the model had for it.
    async fn finish(&mut self) -> Value {
        let last = self.provider.next().await;
        let conversation = last.conversation();
        last.say("done");
        assert_eq!(self.run.result().await, "done");
        let records = self.run.records().await;
        assert_eq!((count(&records, "init"), count(&records, "result")), (1, 1));
        let saved = messages(&self.gateway, "t").await;
        let answers = saved.iter().filter(|it| it["role"] == "assistant");
        let text: String = answers.filter_map(|it| it["content"].as_str()).collect();
        assert_eq!(shown_text(&records), text);
        assert_eq!(saved.len(), conversation.as_array().unwrap().len() + 1);
        conversation
    }
}

#[tokio::test]
async fn a_reply_that_is_cut_short_is_asked_for_again_and_viewers_drop_it() {
    for victim in VICTIMS {
        let mut scene = Scene::start(victim, Setup::new(), json!({})).await;
        let _not_begun = scene.provider.next().await;
        scene.crash().await;
        let (mut reply, mut viewer) = (scene.provider.next().await, scene.run.events(None).await);
        reply.token("half an ans");
        viewer.until("token").await;
        scene.crash().await;
        assert_eq!(scene.finish().await, json!([["user", "go"]]));

        let rest = scene.run.events(Some(viewer.last_id())).await.rest().await;
        assert_eq!(shown_text(viewer.seen.iter().map(|it| &it.1).chain(&rest)), "done");
    }
}

#[tokio::test]
async fn open_requests_stay_open_under_their_ids_and_are_not_shown_twice() {
    for victim in VICTIMS {
        let mut scene = Scene::start(victim, Setup::new(), paying(json!({}))).await;
        let (run, mut reply) = (scene.run.clone(), scene.provider.next().await);
        reply.token("Paying. ");
        reply.call(&[("host__pay", "{}")]);
        let prompt = run.pending().await;
        scene.crash().await;
        assert_eq!(run.pending().await, prompt);
        assert_eq!(run.decide(&prompt, "allow_once").await.0, 200);

        let call = run.pending().await;
        scene.crash().await;
        assert_eq!(run.pending().await, call);
        assert_eq!(run.respond(&call, "paid").await.0, 200);
        assert_eq!(scene.finish().await[2], json!(["tool", "paid"]));
        let records = run.records().await;
        assert_eq!(
            (count(&records, "permission_request"), count(&records, "tool_request")),
            (1, 1)
        );
    }
}

#[tokio::test]
async fn an_answer_that_was_accepted_is_used_though_the_child_never_read_it() {
    for victim in VICTIMS {
        let mut scene = Scene::start(victim, Setup::new(), calling(json!({}))).await;
        scene.provider.next().await.call(&[("host__t", "{}")]);
        let call = scene.run.pending().await;
        process::signal(scene.gateway.child(1).await, Signal::STOP);
        assert_eq!(scene.run.respond(&call, "found").await.0, 200);
        scene.crash().await;
        assert_refused(scene.run.respond(&call, "other").await, 409, "not_pending");
        assert_eq!(scene.finish().await[2], json!(["tool", "found"]));
    }
}

#[tokio::test]
async fn a_cancel_that_was_accepted_holds_though_the_child_never_read_it() {
    for victim in VICTIMS {
        let mut scene = Scene::start(victim, Setup::new(), calling(json!({}))).await;
        scene.provider.next().await.call(&[("host__t", "{}")]);
        let run = scene.run.clone();
        run.pending().await;
        process::signal(scene.gateway.child(1).await, Signal::STOP);
        let cancelling = tokio::spawn(run.request(reqwest::Method::POST, "/cancel").send());
        until_it_says("the stop to be stored", async || run.get().await["pending"] == json!([]))
            .await;
        scene.crash().await;
        assert_ended(&run.wait().await, "cancelled", "cancelled");
        assert_eq!(messages(&scene.gateway, "t").await[2]["status"], "interrupted");
        cancelling.abort();
    }
}

#[tokio::test]
async fn a_command_that_was_running_or_has_run_is_not_run_again() {
    for victim in VICTIMS {
        let setup = Setup::with_builtins().set("profiles.default.sandbox", "none");
        let mut scene = Scene::start(victim, setup, json!({"approve": true})).await;
        let data = scene.gateway.data_dir();
        let marks = || {
            let file = files(&data).into_iter().find(|it| it.ends_with("marks"));
            file.map(|it| std::fs::read_to_string(it).unwrap()).unwrap_or_default()
        };
        scene.provider.next().await.call(&[("shell", r#"{"command": "echo a >>marks"}"#)]);
        let _after_the_call = scene.provider.next().await;
        scene.crash().await;
        scene
            .provider
            .next()
            .await
            .call(&[("shell", r#"{"command": "echo b >>marks; sleep 20"}"#)]);
        eventually("the second command", || marks().contains('b')).await;
        scene.crash().await;
        assert_has(&scene.finish().await[4], "may have");
        assert_eq!(marks(), "a\nb\n");
    }
}

#[tokio::test]
async fn a_run_that_is_killed_as_it_ends_is_saved_once() {
    let mut provider = Provider::start().await;
    let mut gateway = parking().provider(&provider).start().await;
    let mut expected = Vec::new();
    for last_seen in ["token", "turn_usage", "done"] {
        let run = gateway.runs().start(json!({"input": last_seen, "threadId": "t"})).await;
        let mut viewer = run.events(None).await;
        provider.next().await.say("answer");
        viewer.until(last_seen).await;
        gateway.crash_and_restart().await;
        let answering = async {
            loop {
                provider.next().await.say("answer");
            }
        };
        tokio::select! { result = run.result() => assert_eq!(result, "answer"), () = answering => {} }
        assert_eq!(shown_text(&run.records().await), "answer");
        expected.extend([last_seen, "answer"]);
    }
    assert_eq!(said(&gateway, "t").await, json!(expected));
}

#[tokio::test]
async fn three_recoveries_without_progress_fail_a_run_and_keep_its_question() {
    for victim in VICTIMS {
        let mut scene = Scene::start(victim, Setup::new(), json!({})).await;
        // Progress starts the count again.
        let mut cut = vec![scene.provider.next().await];
        scene.crash().await;
        scene.provider.next().await.call(&[("any", "{}")]);
        for _ in 0..=3 {
            cut.push(scene.provider.next().await);
            scene.crash().await;
        }
        assert_ended(&scene.run.wait().await, "failed", "recovery_failed");
        assert_eq!(said(&scene.gateway, "t").await[0], "go");
        scene.gateway.runs().start(json!({"input": "the thread is free", "threadId": "t"})).await;
    }
}

#[tokio::test]
async fn a_run_that_a_hang_up_would_cancel_is_not_recovered_but_one_with_a_key_is() {
    let mut provider = Provider::start().await;
    let mut gateway = parking().provider(&provider).start().await;
    let runs = gateway.runs();
    let (waiting, _open) = runs.stream(calling(json!({}))).await;
    provider.next().await.call(&[("host__t", "{}")]);
    waiting.pending().await;
    until_no_lease(&gateway).await;
    let (running, _also_open) = runs.stream(json!({"input": "tied", "threadId": "t"})).await;
    let keyed = || runs.posting(&json!({"input": "keyed"})).header("idempotency-key", "k").send();
    let _cut = (provider.next().await, keyed().await.unwrap(), provider.next().await);

    gateway.crash_and_restart().await;
    for run in [waiting, running] {
        assert_ended(&run.reaches("cancelled").await, "cancelled", "hung_up");
    }
    assert_eq!(said(&gateway, "t").await, json!(["tied"]));
    let again = keyed().await.unwrap();
    assert_eq!(provider.next().await.say("recovered")["messages"][1]["content"], "keyed");
    assert_eq!(streamed(again).await.last().unwrap()["result"], "recovered");
}

#[tokio::test]
async fn a_response_goes_on_after_its_childs_death_only_if_it_has_a_key() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let keyed = gateway.runs().posting(&json!({"input": "go"})).header("idempotency-key", "k");
    let (response, _cut) = (keyed.send().await.unwrap(), provider.next().await);
    process::signal(gateway.child(1).await, Signal::KILL);
    provider.next().await.say("again");
    let result = streamed(response).await.pop().unwrap();
    assert_includes(&result, &json!({"is_error": false, "result": "again"}));

    let (_, response) = gateway.runs().stream(json!({"input": "go", "threadId": "t"})).await;
    let _cut = provider.next().await;
    process::signal(gateway.child(3).await, Signal::KILL);
    assert_eq!(streamed(response).await.pop().unwrap()["error"]["kind"], "runtime_exited");
    assert_eq!(said(&gateway, "t").await, json!(["go"]));
}

#[tokio::test]
async fn a_timeout_holds_though_the_child_never_read_its_interrupt() {
    let setup = Setup::new().set("runs.answer_timeout", "3s");
    let mut scene = Scene::start(Victim::Gateway, setup, calling(json!({}))).await;
    scene.provider.next().await.call(&[("host__t", "{}")]);
    let run = scene.run.clone();
    run.pending().await;
    process::signal(scene.gateway.child(1).await, Signal::STOP);
    until_it_says("the timeout", async || run.get().await["pending"] == json!([])).await;
    scene.crash().await;
    assert_ended(&run.reaches("failed").await, "failed", "answer_timeout");
}

#[tokio::test]
async fn a_parked_run_is_cancelled_if_the_next_start_does_not_honour_its_grant() {
    let mut gateway = parking().set("auth.act_as", "true").start().await;
    let app = gateway.token_for("app", &["--scope", "act-as"]).await;
    let issued = gateway.request("POST", "/v1/tokens", &app, json!({"subject": "alice"})).await.1;
    let run = gateway.runs_with(issued["token"].as_str().unwrap()).start(calling(json!({}))).await;
    run.pending().await;
    until_no_lease(&gateway).await;
    gateway.change_setup(|setup| setup.set("auth.act_as", "false"));
    gateway.crash_and_restart().await;
    assert_ended(&gateway.runs().run(&run.id).reaches("cancelled").await, "cancelled", "revoked");
}
