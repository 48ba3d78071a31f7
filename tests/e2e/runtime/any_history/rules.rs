//! What strict providers demand of a request. A broken rule is a panic, with the request.

use std::collections::HashSet;

use base64::Engine;

use crate::support::*;

/// As Gemma on llama-server: no images, and roles take turns.
pub const BLIND: &str = "chat/blind";
/// As Mistral: ids of nine letters or digits, no unknown fields, and roles take turns.
pub const PICKY: &str = "chat/picky";
pub const ANTHROPIC: &str = "messages/signing";

pub const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn is_plain(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it))
}

/// A refusal that no request could have foreseen, as a status and its words.
pub fn judge(body: &Value) -> Option<(u16, &'static str)> {
    let checked =
        if body["model"] == "signing" { anthropic(body).map(|()| None) } else { chat(body) };
    checked.unwrap_or_else(|rule| panic!("{rule}: {body:#}"))
}

fn require(holds: bool, rule: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(rule)
}

fn chat(body: &Value) -> Result<Option<(u16, &'static str)>, &'static str> {
    let is_picky = body["model"] == "picky";
    let (mut ids, mut open, mut refusal) = (HashSet::new(), Vec::new(), None);
    let mut last = "system";
    let messages = list(&body["messages"]);
    for (position, message) in messages.iter().enumerate().skip(1) {
        let role = string(&message["role"]);
        require(role == "tool" || open.is_empty(), "a call has no result")?;
        match (last, role) {
            ("system" | "assistant", "user") | ("user" | "tool", "assistant") | (_, "tool") => {}
            // Jan's order, which is only ever tried within the running turn.
            ("tool", "user")
                if !messages[position..].iter().any(|it| it.to_string().contains("question-")) =>
            {
                refusal = Some((400, "Unexpected role 'user' after role 'tool'"));
            }
            _ => return Err("roles must alternate"),
        }
        last = role;
        let parts = list(&message["content"]);
        if role == "tool" {
            require(
                !open.is_empty() && open.remove(0) == &message["tool_call_id"],
                "a result has no call",
            )?;
            require(message["content"].is_string(), "a result must be text")?;
        } else {
            let is_blank = string(&message["content"]).trim().is_empty() && parts.is_empty();
            require(!is_blank || message["tool_calls"].is_array(), "a message is blank")?;
        }
        let known = [
            "role",
            "content",
            "tool_calls",
            "tool_call_id",
            if is_picky { "" } else { "reasoning_content" },
        ];
        require(
            message.as_object().unwrap().keys().all(|key| known.contains(&&**key)),
            "a field is unknown",
        )?;
        for call in list(&message["tool_calls"]) {
            let id = string(&call["id"]);
            let is_nine = id.len() == 9 && id.bytes().all(|it| it.is_ascii_alphanumeric());
            require(
                ids.insert(id) && !id.is_empty() && (is_nine || !is_picky),
                "an id is refused",
            )?;
            require(is_plain(string(&call["function"]["name"])), "a name is refused")?;
            let arguments = serde_json::from_str::<Value>(string(&call["function"]["arguments"]));
            require(arguments.is_ok_and(|it| it.is_object()), "arguments must be an object")?;
            open.push(&call["id"]);
        }
        for part in parts.iter().filter(|part| part["type"] == "image_url") {
            require(*part == image(PNG), "an image has the wrong type")?;
            refusal = refusal.or((!is_picky).then_some((500, "image input is not supported")));
        }
    }
    require(
        open.is_empty() && last != "assistant",
        "the last message must be the user's or a result",
    )?;
    Ok(refusal)
}

fn anthropic(body: &Value) -> Result<(), &'static str> {
    let (mut ids, mut open) = (HashSet::new(), Vec::new());
    let messages = list(&body["messages"]);
    require(messages.len() % 2 == 1, "the last message must be the user's")?;
    for (position, message) in messages.iter().enumerate() {
        require(message["role"] == ["user", "assistant"][position % 2], "roles must alternate")?;
        let blocks = list(&message["content"]);
        require(!blocks.is_empty(), "a message is empty")?;
        let answered: Vec<_> = blocks.iter().map_while(|block| block.get("tool_use_id")).collect();
        require(
            answered == std::mem::take(&mut open),
            "results must come first, one for each call",
        )?;
        let inner = blocks[..answered.len()].iter().flat_map(|result| list(&result["content"]));
        for block in inner.chain(&blocks[answered.len()..]) {
            match string(&block["type"]) {
                "text" => require(!string(&block["text"]).trim().is_empty(), "a text is blank")?,
                "thinking" => require(block["signature"] == "signed", "thinking must be its own")?,
                "image" => {
                    let data = base64::engine::general_purpose::STANDARD.encode(PNG);
                    let source = json!({"type": "base64", "media_type": "image/png", "data": data});
                    require(block["source"] == source, "an image has the wrong type")?;
                }
                "tool_use" => {
                    let id = string(&block["id"]);
                    require(ids.insert(id) && is_plain(id), "an id is refused")?;
                    require(
                        is_plain(string(&block["name"])) && block["input"].is_object(),
                        "a call is refused",
                    )?;
                    open.push(&block["id"]);
                }
                _ => return Err("a block is out of place"),
            }
        }
    }
    Ok(())
}

/// Streams a reply. Without `finish` it is left open.
pub fn reply(
    request: &mut Exchange,
    text: &str,
    calls: &[(String, &str, &str)],
    finish: Option<&str>,
) {
    if request.body["model"] == "blind" || request.body["model"] == "signing" {
        request.think("Hm.");
    }
    request.token(text);
    for (id, name, arguments) in calls {
        request.tool_call(id, name, arguments);
    }
    if let Some(reason) = finish {
        request.finish_with(reason, None);
    }
}
