//! The Autobahn suite, against an echo made of the gateway's own socket.

use jangate_config::{Environment, Settings};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::process::Command;

use super::*;

/// Those are about compression, which is not offered.
const EXCLUDED: [&str; 2] = ["12.*", "13.*"];
const CASES: usize = 301;

async fn echo(mut stream: TcpStream) {
    let config = Config::resolve(Settings::default(), &Environment::default()).unwrap();
    stream.set_nodelay(true).unwrap();
    drop(tokio_tungstenite::accept_async(&mut stream).await.unwrap());
    let (mut socket, mut text) = (Socket::new(stream, Bytes::new(), &config), None);
    let ended: Result<(), Close> = poll_fn(|cx| {
        loop {
            let mut frames = std::iter::from_fn(|| text.take());
            socket.flush(cx, &mut frames, Instant::now())?;
            if !socket.encoder.unwritten(&mut frames).is_empty() {
                return Poll::Pending;
            }
            match socket.poll_data(cx)? {
                Poll::Ready(Message::Text(message)) => text = Some(message.into()),
                Poll::Ready(Message::Binary(data)) => socket.encoder.binary(&data),
                _ if socket.encoder.urgent_bytes() == 0 => return Poll::Pending,
                _ => {}
            }
        }
    })
    .await;
    socket.close(ended.unwrap_err(), std::iter::empty()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the Autobahn suite's wstest on the PATH"]
async fn autobahn_has_no_failed_case() {
    let (listener, folder) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), tempfile::tempdir().unwrap());
    let server =
        json!({"agent": "jangate", "url": format!("ws://{}", listener.local_addr().unwrap())});
    let spec =
        json!({"outdir": ".", "servers": [server], "cases": ["*"], "exclude-cases": EXCLUDED});
    std::fs::write(folder.path().join("spec.json"), spec.to_string()).unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(echo(stream));
        }
    });
    let mut wstest = Command::new("wstest");
    wstest
        .args(["-m", "fuzzingclient", "-s", "spec.json", "-u", "0"])
        .current_dir(&folder)
        .kill_on_drop(true);
    let output = timeout(Duration::from_secs(600), wstest.output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{output:?}");

    let report: Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("index.json")).unwrap()).unwrap();
    let cases = report["jangate"].as_object().unwrap();
    assert_eq!(cases.len(), CASES);
    let passes =
        |verdict: &Value| matches!(verdict.as_str(), Some("OK" | "NON-STRICT" | "INFORMATIONAL"));
    for (case, result) in cases.iter().filter(|(_, result)| result["behavior"] != "OK") {
        println!("{case}: {}", result["behavior"]);
    }
    let failed: Vec<_> = cases
        .iter()
        .filter(|(_, it)| !passes(&it["behavior"]) || !passes(&it["behaviorClose"]))
        .collect();
    assert!(failed.is_empty(), "{failed:#?}");
}
