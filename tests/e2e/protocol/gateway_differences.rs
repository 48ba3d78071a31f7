//! Every answer in which the gateway deliberately differs from the runtime behind it.

use crate::support::*;

#[tokio::test]
async fn each_difference_holds_on_both_sides() {
    const OK: i64 = 0;
    // The frame's members, then the error code on pipes and through the gateway.
    let differences = [
        (r#""id":1,"method":"session/start","params":{}"#, -32602, OK),
        (r#""id":1,"method":"session/start","params":{"cwd":"/no/such/folder"}"#, -32602, OK),
        (r#""id":1,"method":"session/start","params":{"cwd":"/tmp/.."}"#, OK, -32602),
        (r#""id":1,"method":"session/start","params":{"cwd":"/","toolsets":[]}"#, -32602, OK),
        (r#""id":1,"method":"session/list","params":{"a":1,"a":2}"#, OK, -32600),
        (r#""id":1.5,"method":"session/list""#, OK, -32600),
        (r#""id":"jangate:1","method":"session/list""#, OK, -32600),
        (r#""id":1,"method":"gateway/ping""#, -32601, OK),
        // On pipes this is unanswered, so the next answer is to the request behind it.
        (r#""method":"session/list""#, OK, -32600),
        (
            r#""id":1,"method":"initialize","params":{"protocolVersion":1,"clientInfo":{"name":"t","version":"1"}}"#,
            OK,
            -32001,
        ),
    ];
    let (mut direct, mut fronted) = (Runtime::ready().await, super::Runtime::ready().await);
    for (peer, through_gateway) in [(&mut direct.peer, false), (&mut fronted.peer, true)] {
        let session = peer.session(json!({})).await;
        peer.start_turn(&session, "a turn that stays open").await;
        peer.event("request_provenance").await;
        for (members, on_pipes, on_socket) in differences {
            peer.send_text(&format!(r#"{{"jsonrpc":"2.0",{members}}}"#)).await;
            if !through_gateway && !members.starts_with(r#""id""#) {
                peer.send("session/list", json!({})).await;
            }
            let code = peer.next().await["error"]["code"].as_i64().unwrap_or(OK);
            assert_eq!(code, if through_gateway { on_socket } else { on_pipes }, "{members}");
        }
    }
}
