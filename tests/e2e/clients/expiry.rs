//! Responses whose token runs out before their turn does.

use super::chats::{ROUTES, chat, said};
use crate::support::*;

#[tokio::test]
async fn every_response_ends_with_its_protocols_error_when_its_token_expires_or_is_revoked() {
    for is_revoked in [false, true] {
        let mut provider = Provider::start().await;
        let setup = Setup::new().with_admin().set("auth.expiry_grace", "100ms");
        let gateway = setup.provider(&provider).start().await;
        let token = gateway.token_for("bob", if is_revoked { &[] } else { &["--ttl", "5s"] }).await;
        let asked = |id| chat(id, &[said("user", "q")]);
        let (mut responses, mut replies) = (Vec::new(), Vec::new());
        for (route, body) in [
            ("/v1/runs", json!({"input": "q", "threadId": "lines"})),
            ("/v1/runs", json!({"input": "q", "threadId": "alone", "stream": false})),
            (ROUTES[0], asked("a")),
            (ROUTES[1], asked("b")),
        ] {
            let request = http().post(gateway.url(route)).bearer_auth(&token);
            responses.push(request.body(body.to_string()).send().await.unwrap());
            replies.push(provider.next().await);
        }
        let resume = http().get(gateway.url("/v1/ai-sdk/chat/a/stream")).bearer_auth(&token);
        responses.push(resume.send().await.unwrap());
        if is_revoked {
            gateway.admin(&["revoke", "--subject", "bob"]).await;
        }
        let mut bodies = Vec::new();
        for response in responses {
            bodies.push(soon("the end", response.text()).await.unwrap());
        }

        let last_line = bodies[0].lines().last().unwrap();
        for (result, thread) in [(last_line, "lines"), (&bodies[1], "alone")] {
            assert_includes(
                &serde_json::from_str(result).unwrap(),
                &json!({"type": "result", "is_error": true, "session_id": thread, "error": {"kind": "unauthenticated"}}),
            );
        }
        for stream in [&bodies[2], &bodies[4]] {
            let last: Vec<_> = stream.rsplit("data: ").take(3).collect();
            assert_has(last[2], r#""kind":"unauthenticated""#);
            assert_has(last[1], r#""type":"error""#);
            assert_eq!(last[0], "[DONE]\n\n");
        }
        assert_includes(
            &serde_json::from_str(bodies[3].rsplit("data: ").next().unwrap()).unwrap(),
            &json!({"type": "RUN_ERROR", "code": "unauthenticated"}),
        );
    }
}
