//! Which of a session's options a profile forbids.

use jangate_config::Profile;
use jangate_protocol::gateway::Refusal;
use jangate_protocol::settings::SessionSettings;
use jangate_protocol::tools::{MAX_HOST_TOOLS, ToolDeclaration};
use jangate_protocol::{excerpt, json};
use serde_json::value::RawValue;

use super::project::folder_names;
use super::{BLANK_MODEL, MAX_QUOTED_BYTES, check_model, declared_frontend_tools, forbid};
use crate::frame::{Members, Spliced};

/// Saved beside a `systemPrompt` that came from a chat's system messages.
pub(super) const PROMPT_IS_POSTED: &str = "systemPromptIsPosted";

pub(super) const SESSION_KEYS: [&str; 12] = [
    "cwd",
    "model",
    "ephemeral",
    "tools",
    "builtins",
    "subagents",
    "systemPrompt",
    PROMPT_IS_POSTED,
    "settings",
    "permissions",
    "threadId",
    "toolsets",
];

/// A value of the wrong type passes, and is refused by whatever reads it.
pub fn check_options(profile: &Profile, options: &Members) -> Result<(), Refusal> {
    options.0.keys().try_for_each(|key| check_option(profile, options, key))
}

/// Refuses the values that a lease would refuse under any profile, for a caller who has no lease yet.
pub fn check_values(options: &Members) -> Result<(), String> {
    let text = |key: &str| options.get::<String>(key).map_err(|error| error.message);
    folder_names(&text("cwd")?.unwrap_or_default())?;
    match text("model")? {
        Some(model) if model.trim().is_empty() => Err(BLANK_MODEL.into()),
        _ => Ok(()),
    }
}

/// Lays the options that the client `asked` for over a thread's saved ones. A profile can change
/// after a thread is saved, so saved options that it now forbids are dropped.
pub(super) fn merge_with_saved(profile: &Profile, mut saved: Members, asked: Members) -> Members {
    if saved.text(PROMPT_IS_POSTED).is_some()
        && (!profile.posted_system_messages || asked.0.contains_key("systemPrompt"))
    {
        saved.0.remove("systemPrompt");
    }
    // Dropping the whole option would give the thread every toolset, even those it left out.
    if let Ok(Some(mut toolsets)) = saved.get::<Vec<String>>("toolsets") {
        toolsets.retain(|name| profile.toolsets.contains(name));
        saved.0.insert("toolsets".into(), serde_json::json!(toolsets).to_string().into());
    }
    let is_forbidden = |key: &&String| check_option(profile, &saved, key).is_err();
    let forbidden: Vec<String> = saved.0.keys().filter(is_forbidden).cloned().collect();
    saved.0.retain(|key, _| !forbidden.contains(key));
    if saved.text("systemPrompt").is_none() {
        saved.0.remove(PROMPT_IS_POSTED);
    }
    saved.0.extend(asked.0);
    saved
}

fn check_option(profile: &Profile, options: &Members, key: &str) -> Result<(), Refusal> {
    let refuse = |rule: &str| Err(forbid(profile, rule));
    if !SESSION_KEYS.contains(&key) && !profile.session_keys.iter().any(|listed| listed == key) {
        let key = excerpt(key, MAX_QUOTED_BYTES);
        return refuse(&format!("does not list the session/start key `{key}`"));
    }
    let Some(value) = options.text(key) else { return Ok(()) };
    let is_on = || json::try_read(value, 0) == Some(true);
    let differs = |fixed: &String| json::try_read::<String>(value, 0).as_ref() != Some(fixed);
    let asks_for_no_setting =
        || matches!(options.get::<SessionSettings>(key), Ok(Some(it)) if it.is_empty());
    match key {
        "builtins" if !profile.builtins && is_on() => refuse("does not allow built-in tools"),
        "subagents" if !profile.subagents && is_on() => refuse("does not allow subagents"),
        "systemPrompt" if profile.system_prompt.as_ref().is_some_and(differs) => {
            refuse("has a fixed system prompt")
        }
        "settings" if !profile.client_settings && !asks_for_no_setting() => {
            refuse("does not let clients give `settings`; it needs client_settings = true")
        }
        "tools" => check_client_tools(profile, value),
        "model" => match options.get::<String>(key) {
            Ok(Some(model)) if !model.trim().is_empty() => check_model(profile, &model),
            _ => Ok(()),
        },
        "toolsets" => {
            let wanted: Vec<String> = options.get(key).ok().flatten().unwrap_or_default();
            let unknown = wanted.iter().find(|name| !profile.toolsets.contains(name));
            unknown.map_or(Ok(()), |name| refuse(&format!("has no toolset `{name}`")))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_client_tools(profile: &Profile, list: &str) -> Result<(), Refusal> {
    if profile.client_tools {
        return Ok(());
    }
    let listed: Vec<ToolDeclaration> = declared_frontend_tools(profile).collect();
    // A declaration with more values than the profile's list has bytes cannot be in that list.
    let max_values = Spliced::of(&listed).len();
    let is_listed = |raw: &&RawValue| {
        json::try_read(raw.get(), max_values).is_some_and(|tool| listed.contains(&tool))
    };
    // Keeping a declaration as text counts as one more value.
    match json::try_read::<Vec<&RawValue>>(list, 2 * MAX_HOST_TOOLS) {
        Some(tools) if tools.iter().all(is_listed) => Ok(()),
        _ => Err(forbid(profile, "does not let clients declare tools")),
    }
}
