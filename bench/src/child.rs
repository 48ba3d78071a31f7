//! A synthetic runtime. A turn's input is the number of tokens to write, as fast as it can,
//! or `call TOOL COUNT` for that many calls, one after another.

use std::fs::File;
use std::io::{self, BufRead, BufWriter, Write};
use std::os::fd::AsFd;

use serde_json::{Value, json};

pub(crate) const SESSION: &str = "5e551011-0000-4000-8000-000000000001";
const TURN: &str = "70e11000-0000-4000-8000-000000000001";

/// A token frame is `token_head()`, its number, and this.
pub(crate) const TOKEN_TAIL: &str = "\"}}}";

pub(crate) fn token_head() -> String {
    format!(
        r#"{{"jsonrpc":"2.0","method":"item/token","params":{{"sessionId":"{SESSION}","turnId":"{TURN}","event":{{"type":"token","text":""#
    )
}

pub(crate) fn run() -> anyhow::Result<()> {
    // Not `Stdout`, which flushes at line ends.
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut out = BufWriter::with_capacity(64 * 1024, stdout);
    let (mut tool, mut calls_left) = (String::new(), 0_u64);
    for line in io::stdin().lock().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        if let Some(id) = request.get("id") {
            let result = json!({"sessionId": SESSION, "turnId": TURN});
            writeln!(out, "{}", json!({"jsonrpc": "2.0", "id": id, "result": result}))?;
        }
        let input = request["params"]["input"].as_str().unwrap_or_default();
        if let ["call", name, count] = input.split(' ').collect::<Vec<_>>()[..] {
            (tool, calls_left) = (name.into(), count.parse()?);
        } else if request["method"] == "turn/start" {
            let head = token_head();
            for number in 0..input.parse::<u64>()? {
                writeln!(out, "{head}{number}{TOKEN_TAIL}")?;
            }
        }
        if request["method"] == "turn/start" || request["method"] == "tool/respond" {
            let mut params = json!({"sessionId": SESSION, "turnId": TURN});
            let method = if calls_left == 0 {
                params["stopReason"] = json!("completed");
                "turn/completed"
            } else {
                calls_left -= 1;
                let id = format!("host-{calls_left}");
                params["event"] = json!({"type": "tool_request", "request_id": id, "tool_name": tool, "args": {}});
                "item/tool_request"
            };
            writeln!(out, "{}", json!({"jsonrpc": "2.0", "method": method, "params": params}))?;
        }
        out.flush()?;
    }
    Ok(())
}
