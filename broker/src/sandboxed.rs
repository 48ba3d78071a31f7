//! The rules for an agent whose user can call the broker by hand. No I/O.
//!
//! All users share one account at the provider. So a request may use nothing that is stored there,
//! and no tool that runs there, which would also get around the sandbox's network rules.

use bytes::Bytes;
use jangate_config::{ApiType, ModelChoice, Profile};
use jangate_protocol::broker::Kind;
use jangate_protocol::json;
use serde_json::json;
use serde_json::value::RawValue;

use crate::api::{Api, Operation};
use crate::body::Object;
use crate::refusal::Refusal;

/// They use what the account has stored, make the provider call out, or choose another model.
const REFUSED_KEYS: [&str; 18] = [
    "api_base",
    "api_key",
    "background",
    "base_url",
    "cached_content",
    "container",
    "conversation",
    "data_sources",
    "enable_search",
    "fallbacks",
    "mcp_servers",
    "models",
    "plugins",
    "preset",
    "previous_response_id",
    "route",
    "search_parameters",
    "web_search_options",
];
/// The starts of the types of tools that the agent itself runs.
const OWN_TOOLS: [&str; 9] = [
    "apply_patch",
    "bash_",
    "computer",
    "custom",
    "function",
    "local_shell",
    "memory_",
    "namespace",
    "text_editor_",
];
const MAX_TOOLS: usize = 4096;

fn forbidden(what: &str) -> Refusal {
    Refusal::new(Kind::Forbidden, format!("a sandboxed agent may not use {what}"))
}

pub(crate) fn check_operation(operation: Operation) -> Result<(), Refusal> {
    match operation {
        Operation::Other => {
            Err(forbidden("this path; it may generate text, count tokens and list models"))
        }
        _ => Ok(()),
    }
}

/// Refuses what is not allowed, and makes the provider report usage and store nothing.
pub(crate) fn restrict(
    body: &mut Object,
    api: Api,
    is_stored_by_default: bool,
) -> Result<(), Refusal> {
    // On Responses, `prompt` names a stored one.
    let refused = REFUSED_KEYS.into_iter().chain((api == Api::Responses).then_some("prompt"));
    if let Some(key) = { refused }.find(|key| body.is_on(key)) {
        return Err(forbidden(&format!("`{key}`")));
    }
    body.get("tools").map_or(Ok(()), |tools| check_tools(tools, api, true))?;
    // These buy a faster reply at a higher price than the meter knows.
    ["service_tier", "speed"].into_iter().for_each(|key| body.remove(key));
    if api == Api::Chat && body.is_on("stream") {
        body.set("stream_options", json!({"include_usage": true}));
    }
    if is_stored_by_default || body.is_on("store") {
        body.set("store", false.into());
    }
    Ok(())
}

fn check_tools(list: &Bytes, api: Api, may_nest: bool) -> Result<(), Refusal> {
    let tools: Option<Vec<&RawValue>> =
        str::from_utf8(list).ok().and_then(|it| json::try_read(it, MAX_TOOLS));
    let why =
        || Refusal::new(Kind::Invalid, format!("`tools` must be a list of at most {MAX_TOOLS}"));
    for tool in tools.ok_or_else(why)? {
        let tool = Object::parse(&list.slice_ref(tool.get().as_bytes()))?;
        if let Some(name) = hosted_name(&tool, api) {
            return Err(forbidden(&format!("`{name}`, a tool that the provider runs")));
        }
        match tool.get("tools") {
            Some(inner) if may_nest => check_tools(inner, api, false)?,
            Some(_) => return Err(forbidden("a namespace within a namespace")),
            None => {}
        }
    }
    Ok(())
}

/// `None` for a tool that the agent runs. One that is unknown counts as the provider's.
fn hosted_name(tool: &Object, api: Api) -> Option<String> {
    if api == Api::Google {
        let is_own =
            |name: &&str| matches!(*name, "functionDeclarations" | "function_declarations");
        return tool.names().find(|name| !is_own(name)).map(Into::into);
    }
    tool.get("type")?;
    let kind = tool.name("type").unwrap_or_default();
    let is_local = || {
        let environment = tool.get("environment").and_then(|it| Object::parse(it).ok());
        environment.is_some_and(|it| it.name("type").as_deref() == Some("local"))
    };
    let is_own = match &*kind {
        "tool_search" => tool.name("execution").as_deref() == Some("client"),
        "shell" => is_local(),
        _ => OWN_TOOLS.iter().any(|start| kind.starts_with(start)),
    };
    (!is_own).then_some(kind)
}

/// The models to try for a request, in order. Agents ask for models of their own choosing, such as
/// a small one for titles, and those become the profile's.
pub(crate) fn models_for(
    profile: &Profile,
    asked: Option<ModelChoice>,
    provider: &str,
    api: Api,
) -> Vec<String> {
    let providers = &profile.providers;
    let api_of = |provider: &str| providers.by_name.get(provider).map(|it| it.api());
    // Nothing is translated, so another provider has to speak the API of the request.
    let speaks_it = |other: &ModelChoice| {
        let theirs = api_of(other.provider);
        let is_openai = theirs == Some(ApiType::OpenaiResponses) && api == Api::Chat;
        other.provider == provider || theirs.map(Api::from) == Some(api) || is_openai
    };
    let default = profile.model.as_deref().and_then(|it| providers.choose(it)).filter(speaks_it);
    let Some(first) = asked.or(default) else { return Vec::new() };
    let mut names = providers.fallbacks_of(first.provider, first.model);
    names.retain(|name| providers.choose(name).as_ref().is_some_and(speaks_it));
    names.insert(0, first.to_string());
    names
}
