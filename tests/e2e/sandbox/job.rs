//! One whole job: a spreadsheet goes in, the agent runs a script on it, and a chart comes out.

use super::stage::*;
use crate::support::*;

under_each_mechanism! {
    an_uploaded_csv_becomes_a_shared_chart if "needs python3 in /usr/bin",
}

const SCRIPT: &str = r#"
import csv, sys
rows = list(csv.DictReader(open(sys.argv[1], encoding="utf-8")))
bars = "".join(f'<rect id="{row["city"]}" height="{row["sales"]}"/>' for row in rows)
open("chart.svg", "w", encoding="utf-8").write(f"<svg>{bars}</svg>")
print(len(rows), "bars")
"#;
const CHART: &str = r#"<svg><rect id="Zürich" height="12"/><rect id="東京" height="30"/></svg>"#;

async fn an_uploaded_csv_becomes_a_shared_chart(mechanism: Mechanism) {
    let mut provider = Provider::start().await;
    let gateway = mechanism.setup().provider(&provider).profile("files", "true").start().await;
    let in_project = |name: &str| format!("/v1/files/{name}?cwd=report");
    let upload =
        http().put(gateway.url(&in_project("ventes d'été.csv"))).bearer_auth(&gateway.token);
    let uploaded = upload.body("city,sales\nZürich,12\n東京,30\n").send().await.unwrap();
    assert_eq!(uploaded.status(), 200);

    let task =
        json!({"input": "Chart my sales", "builtins": true, "approve": "ask", "cwd": "report"});
    let run = gateway.runs().start(task).await;
    let command = format!("/usr/bin/python3 - \"ventes d'été.csv\" <<'END'{SCRIPT}END");
    provider.next().await.call(&[("shell", &json!({"command": command}).to_string())]);
    let approval = run.pending().await;
    assert_eq!(approval["type"], "permission_request");
    let chart = in_project("chart.svg");
    assert_eq!(gateway.request("GET", &chart, &gateway.token, Value::Null).await.0, 404);
    assert_eq!(run.decide(&approval, "allow_once").await.0 / 100, 2);

    let mut request = provider.next().await;
    assert_has(request.conversation(), "2 bars");
    request.tool_call("share", "share_file", r#"{"path": "chart.svg"}"#);
    request.finish("tool_calls");
    provider.next().await.say("Here is your chart.");
    assert_eq!(run.result().await, "Here is your chart.");

    // What was shared is a copy, which outlasts the project's file.
    assert_eq!(gateway.request("DELETE", &chart, &gateway.token, Value::Null).await.0, 204);
    let file = run.events(None).await.until("file").await;
    let expected = json!({"name": "chart.svg", "media_type": "image/svg+xml", "size": CHART.len()});
    assert_includes(&file, &expected);
    let download = http().get(file["url"].as_str().unwrap()).send().await.unwrap();
    assert_has(download.headers()["content-disposition"].to_str().unwrap(), "attachment");
    assert_eq!(download.text().await.unwrap(), CHART);

    let route = format!("/v1/shared-files/{}", file["file_id"].as_str().unwrap());
    let bob = gateway.token_for("bob", &[]).await;
    for (token, status) in [(&gateway.token, 200), (&bob, 404)] {
        assert_eq!(gateway.request("GET", &route, token, Value::Null).await.0, status);
    }
}
