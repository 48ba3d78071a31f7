//! From flags, files and stdin to the bodies of requests.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use jangate_config::read_text;
use jangate_protocol::MAX_LINE_BYTES;
use serde_json::{Value, json};

use super::args::{AnswerArgs, Approve, StartArgs};

pub(super) fn start(args: StartArgs) -> anyhow::Result<Value> {
    Ok(without_nulls(json!({
        "background": true,
        "profile": args.profile,
        "model": args.model,
        "threadId": args.thread,
        "onBusy": args.on_busy,
        "approve": match args.approve {
            Approve::Ask => json!("ask"),
            Approve::All => json!(true),
            Approve::None => json!(false),
        },
        "systemPrompt": args.system_prompt,
        "cwd": args.cwd,
        "maxSteps": args.max_steps,
        "outputSchema": json_file("--output-schema", args.output_schema)?,
        "tools": json_file("--tools", args.tools)?,
        "metadata": args.metadata,
        "settings": args.settings.into_settings(),
        "input": message(&args.input)?,
    })))
}

pub(super) fn answer(args: &AnswerArgs) -> anyhow::Result<Value> {
    let decisions =
        [(args.allow, "allow_once"), (args.always, "allow_always"), (args.deny, "deny")];
    let content = match args.content.as_deref() {
        Some("-") => Some(read_stdin()?),
        given => given.map(String::from),
    };
    Ok(without_nulls(json!({
        "requestId": args.request_id.trim(),
        "decision": decisions.into_iter().find_map(|(is_given, it)| is_given.then_some(it)),
        "reason": args.reason,
        "content": content,
        "isError": args.error.then_some(true),
    })))
}

/// The words, or else stdin.
pub(super) fn message(words: &[String]) -> anyhow::Result<String> {
    let text = match words {
        [] if io::stdin().is_terminal() => String::new(),
        [] => read_stdin()?,
        [only] if only == "-" => read_stdin()?,
        words => words.join(" "),
    };
    ensure!(!text.trim().is_empty(), "the message is empty; give it as arguments, or on stdin");
    Ok(text)
}

/// Without a byte order mark, or the line end that `echo` and editors add.
fn read_stdin() -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    io::stdin().take(MAX_LINE_BYTES as u64 + 1).read_to_end(&mut bytes).context("stdin")?;
    ensure!(bytes.len() <= MAX_LINE_BYTES, "stdin has over {MAX_LINE_BYTES} bytes");
    let text = str::from_utf8(&bytes).ok().context("stdin is not UTF-8 text")?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text).into())
}

fn json_file(flag: &str, path: Option<PathBuf>) -> anyhow::Result<Value> {
    let Some(path) = path else { return Ok(Value::Null) };
    let read = || anyhow::Ok(serde_json::from_str(&read_text(&path)?)?);
    read().with_context(|| format!("{flag} {}", path.display()))
}

/// A null would reset an option that the thread has saved.
fn without_nulls(mut body: Value) -> Value {
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    body
}
