//! No request has to go where an earlier one went.

use super::client::*;
use crate::runs::common::assert_ended;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn a_call_on_one_node_is_answered_and_cancelled_on_another() {
    let (mut cluster, mut provider) = (Cluster::without_nodes().await, Provider::start().await);
    cluster.grow_to(2, || Setup::with_builtins().provider(&provider)).await;
    let [first, second] = &cluster.nodes[..] else { unreachable!() };
    for revision in [OLD, NEW] {
        let at_second = Client::new(second, revision).await;
        let at_first = at_second.at(first);
        for is_cancelled in [false, true] {
            let mut call = at_first.begin(json!({"input": "x"})).await;
            provider.next().await.call(&[("shell", r#"{"command": "echo $((6 * 7))x"}"#)]);
            let question = call.question().await;
            at_second.reply(&mut call, &question, form("allow_once")).await;
            let (exchange, run) = (provider.next().await, call.run(first));
            assert_has(exchange.conversation(), "42x");
            if !is_cancelled {
                exchange.say("done");
                assert_eq!(answer(&call.result().await), "done");
            } else if revision == OLD {
                at_second.cancel(&call.id).await;
                tool_error(&call.result().await, "cancelled");
            } else {
                drop(call);
                assert_ended(&run.reaches("cancelled").await, "cancelled", "hung_up");
            }
        }
    }
}
