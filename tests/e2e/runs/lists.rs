//! `GET /v1/runs`, and the operator's list.

use super::common::*;
use crate::support::*;

async fn finished(runs: &Runs, body: Value) -> String {
    let run = runs.start(body).await;
    run.result().await;
    run.id
}

#[tokio::test]
async fn pages_have_each_run_once_newest_first_while_more_are_made() {
    let gateway = Setup::new().start().await;
    let runs = gateway.runs();
    assert_eq!(runs.list("").await, json!({"runs": [], "nextCursor": null}));
    let mut made = Vec::new();
    for is_ephemeral in [false, false, true, true, true, false] {
        made.insert(0, finished(&runs, json!({"input": "x", "ephemeral": is_ephemeral})).await);
    }
    assert_eq!(runs.list("limit=1").await["runs"][0], runs.run(&made[0]).get().await);

    for limit in [1, 2, 4, 200] {
        let (mut listed, mut page) = (Vec::new(), runs.list(&format!("limit={limit}")).await);
        let newer = finished(&runs, json!({"input": "newer"})).await;
        loop {
            let on_page = page["runs"].as_array().unwrap();
            assert_eq!(on_page.len(), limit.min(made.len() - listed.len()));
            assert!(!on_page.is_empty());
            listed.extend(on_page.iter().map(|run| run["runId"].as_str().unwrap().to_owned()));
            let Some(cursor) = page["nextCursor"].as_str() else { break };
            page = runs.list(&format!("limit={limit}&cursor={cursor}")).await;
        }
        assert_eq!(listed, made);
        made.insert(0, newer);
    }
}

#[tokio::test]
async fn a_list_is_filtered_by_thread_status_and_profile_and_waiting_is_an_inbox() {
    let gateway = parking().config("[profiles.default]\n[profiles.other]").start().await;
    let runs = gateway.runs();
    let done = finished(&runs, json!({"input": "x", "threadId": "a b"})).await;
    let (approval, prompt) = parked(&gateway, paying(json!({"threadId": "a b"}))).await;
    let behind = runs.start(json!({"input": "y", "threadId": "a b", "onBusy": "enqueue"})).await;
    let (call, request) = parked(&gateway, calling(json!({"profile": "other"}))).await;
    gateway.runs_of("bob").await.start(calling(json!({"threadId": "a b"}))).await.pending().await;

    for (query, expected) in [
        ("", vec![&call.id, &behind.id, &approval.id, &done]),
        ("threadId=a%20b", vec![&behind.id, &approval.id, &done]),
        ("threadId=none", vec![]),
        ("status=waiting", vec![&call.id, &approval.id]),
        ("status=queued", vec![&behind.id]),
        ("status=completed", vec![&done]),
        ("status=running", vec![]),
        ("profile=other", vec![&call.id]),
        ("status=waiting&threadId=a%20b&profile=default", vec![&approval.id]),
    ] {
        assert_eq!(runs.ids(query).await.iter().collect::<Vec<_>>(), expected, "{query}");
    }
    let inbox = runs.list("status=waiting").await["runs"].take();
    assert_eq!((&inbox[0]["pending"], &inbox[1]["pending"]), (&json!([request]), &json!([prompt])));
    call.respond(&request, "x").await;
    assert_eq!(runs.ids("status=waiting").await, [approval.id]);
}

#[tokio::test]
async fn an_operator_sees_every_users_outcomes_and_no_content() {
    let gateway = Setup::new().with_admin().start().await;
    let secret = json!({"input": "private", "metadata": {"note": "private"}});
    let done = finished(&gateway.runs(), secret).await;
    let bobs = gateway.runs_of("bob").await;
    let waiting = bobs.start(calling(json!({"input": r#"/call host__t {"q": "private"}"#}))).await;
    waiting.pending().await;
    let failed = bobs.start(json!({"input": "/call private", "maxSteps": 1})).await;
    failed.reaches("failed").await;

    let admin = gateway.token_for("root", &["--scope", "admin"]).await;
    for (query, expected) in [
        ("", vec![&failed.id, &waiting.id, &done]),
        ("subject=alice", vec![&done]),
        ("subject=bob&status=failed", vec![&failed.id]),
        ("limit=1", vec![&failed.id]),
    ] {
        let request = http().get(gateway.admin_url(&format!("/admin/runs?{query}")));
        let (_, page) = HttpLease::outcome(request.bearer_auth(&admin)).await;
        let runs = page["runs"].as_array().unwrap_or_else(|| panic!("{page}"));
        let ids: Vec<_> = runs.iter().map(|run| run["runId"].as_str().unwrap()).collect();
        assert_eq!(ids, expected, "{query}");
        assert!(!page.to_string().contains("private"), "{page}");
        assert_eq!(page.to_string().contains("max_steps"), expected.contains(&&failed.id));
    }
}
