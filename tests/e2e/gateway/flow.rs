//! Large frames, bursts, and peers that do not read.

use std::time::Duration;

use crate::support::*;

fn token(number: usize) -> String {
    format!("{}\n", item(json!({"type": "token", "text": format!("{number:0100}")})))
}

#[tokio::test]
async fn a_multi_megabyte_image_passes_both_ways() {
    let gateway = Setup::new().start().await;
    let mut client = gateway.connect().await;
    client.handshake().await;
    let session = client.session(json!({})).await;
    let input = json!([image(&vec![0x5a; 5 << 20])]);
    let frames = client.turn(&session, input.clone()).await;
    assert!(events(&frames, "messages_updated")[0]["messages"][1]["content"] == input);
}

#[tokio::test]
async fn one_byte_over_the_client_cap_closes_with_1009_and_harms_no_other_lease() {
    let gateway = Setup::new().set("limits.max_frame", "1MiB").start().await;
    let (mut client, mut bystander) = (gateway.connect().await, gateway.connect().await);
    let ping = r#"{"jsonrpc":"2.0","id":1,"method":"gateway/ping"}"#;
    let padded = |len: usize| ping.to_owned() + &" ".repeat(len - ping.len());
    client.send_text(&padded(1 << 20)).await;
    assert_eq!(client.next().await["result"], json!({}));
    client.send_text(&padded((1 << 20) + 1)).await;
    assert_eq!(
        client.closed().await,
        (1009, "the message is over the limit of 1048576 bytes".into())
    );
    bystander.assert_echoes().await;
}

#[tokio::test]
async fn a_frame_too_long_for_the_runtime_is_refused_under_its_own_id() {
    let gateway = Setup::new().start().await;
    let mut client = gateway.connect().await;
    let request = r#"{"jsonrpc":"2.0","id":"big","method":"session/list"}"#;
    client.send_text(&(request.to_owned() + &" ".repeat((16 << 20) - request.len()))).await;
    let reply = client.next().await;
    assert_eq!((&reply["id"], &reply["error"]["code"]), (&json!("big"), &json!(-32600)));
    client.assert_echoes().await;
}

#[tokio::test]
async fn one_byte_over_the_child_cap_is_named_even_without_a_newline() {
    let gateway = Setup::new().set("limits.max_runtime_frame", "1MiB").puppets().start().await;
    let (mut client, mut child) = gateway.puppet_in_turn().await;
    let frame = item(json!({"type": "notice"})).to_string();
    child.write(frame.clone() + &" ".repeat((1 << 20) - frame.len()) + "\n").await;
    assert_eq!(client.next_text().await.unwrap().len(), 1 << 20);
    child.write("x".repeat((1 << 20) + 1)).await;
    assert_has(&client.event("error").await["message"], "limits.max_runtime_frame");
    assert_eq!(client.closed().await.0, 1011);
}

#[tokio::test]
async fn a_client_that_pauses_during_a_burst_gets_every_event_in_order() {
    // With the default buffer the gateway takes the whole burst; with a small one it pushes back.
    for buffer in ["16MiB", "64KiB"] {
        let gateway = Setup::new().set("limits.lease_buffer", buffer).puppets().start().await;
        let (mut client, mut child) = gateway.puppet_in_turn().await;
        let burst: Vec<String> = (0..50_000).map(token).collect();
        let reading = async {
            tokio::time::sleep(Duration::from_secs(2)).await;
            for expected in &burst {
                assert_eq!(client.next_text().await.unwrap(), expected.trim_end());
            }
        };
        tokio::join!(child.write(burst.concat()), reading);
        child.assert_quiet(&mut client).await;
    }
}

#[tokio::test]
async fn a_client_that_never_reads_costs_a_bounded_buffer_and_delays_nobody() {
    let setup = Setup::new().set("limits.lease_buffer", "1MiB").set("limits.stall_timeout", "1s");
    let flood = format!(r#"{ANSWER_PROBE}; read -r request; exec yes '{}'"#, token(0).trim_end());
    let setup = setup.config("[profiles.sane]").set("pool.exit_grace", "100ms");
    let gateway = setup.script(&flood).start().await;
    let mut bystander = gateway.try_connect("/v1/rpc?profile=sane", &gateway.token).await.unwrap();
    let mut deaf = gateway.connect().await;
    let before = process::peak_memory_mib(gateway.pid);
    deaf.send("flood", json!({})).await;
    bystander.assert_echoes().await;

    assert_has(gateway.logged(1, "lease ended").await, "slow consumer");
    let flooder = gateway.child(2).await;
    eventually("the flooder's end", || !process::is_running(flooder)).await;
    assert!(process::peak_memory_mib(gateway.pid) <= before + 16);
    assert_eq!(deaf.closed().await, (4408, "slow consumer: the client is not reading".into()));
}

#[tokio::test]
async fn input_still_flows_while_output_is_backed_up() {
    let gateway = Setup::new().set("limits.lease_buffer", "64KiB").puppets().start().await;
    let (mut client, mut child) = gateway.puppet_in_turn().await;
    let huge = item(json!({"type": "notice", "text": "x".repeat(24 << 20)}));
    child.say(huge).await;
    let padding = "y".repeat(4 << 20);
    let (_, request) =
        tokio::join!(client.send("big", json!({"padding": padding})), child.expect("big"));
    assert!(request["params"]["padding"] == padding);
    assert!(client.next_text().await.unwrap().len() > 24 << 20);
}

#[tokio::test]
async fn output_still_flows_while_a_child_is_not_reading_until_it_is_given_up() {
    let gateway = Setup::new().set("limits.stall_timeout", "2s").puppets().start().await;
    let (mut client, mut child) = gateway.puppet_in_turn().await;
    let id = client.send("big", json!({"padding": "y".repeat(1 << 20)})).await;
    client.ok("gateway/ping", json!({})).await;
    child.write(token(1)).await;
    assert_eq!(client.next().await["method"], "item/token");
    assert_eq!(kind(&client.response(id).await["error"]), (-32010, "runtime_exited"));
    assert_eq!(client.closed().await, (1011, "the runtime stopped reading its input".into()));
}

#[tokio::test]
async fn thousands_of_pipelined_requests_are_answered_in_order() {
    let gateway = Setup::new().start().await;
    let mut client = gateway.connect().await;
    client.handshake().await;
    let mut ids = Vec::new();
    for _ in 0..3000 {
        ids.push(client.send("session/list", json!({})).await);
    }
    for id in ids {
        assert_eq!(
            client.next().await,
            json!({"jsonrpc": "2.0", "id": id, "result": {"sessions": []}})
        );
    }
}

#[tokio::test]
async fn a_slow_but_steady_reader_is_not_dropped() {
    let setup =
        Setup::new().set("server.ping_interval", "100ms").set("server.ping_timeout", "1500ms");
    let gateway = setup.set("limits.stall_timeout", "1500ms").puppets().start().await;
    let (mut client, mut child) = gateway.puppet_in_turn().await;
    // Three seconds of reading, most of which fits in the kernel's buffers at once.
    let reading = async {
        for number in 0..15_000 {
            assert_eq!(client.next_text().await.unwrap(), token(number).trim_end());
            if number % 100 == 0 {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
    };
    tokio::join!(child.write((0..15_000).map(token).collect::<String>()), reading);
    child.assert_quiet(&mut client).await;
}
