//! How the gateway describes itself and its tools.

use serde_json::{Value, json};

use super::Responder;
use super::responder::server_info;
use super::revision::Revision;

const INSTRUCTIONS: &str = "Each tool is an AI agent that works on this server, and sees only what you \
                            send it. A result names its thread: pass that threadId to follow up.";
/// A reload of the config can change the tools, and no client is told of that.
const CACHE_MILLIS: u64 = 60_000;

/// A profile that the caller may use.
pub struct Tool {
    pub name: String,
    pub has_threads: bool,
}

impl Tool {
    fn describe(&self, revision: Revision) -> Value {
        let text = |description: &str| json!({"type": "string", "description": description});
        let mut arguments =
            json!({"input": text("The task or question, with all that the agent needs to know")});
        if self.has_threads {
            arguments["threadId"] = text(
                "The threadId of an earlier result, to go on with that conversation. \
                 Leave it out to begin a new one",
            );
        }
        let mut tool = json!({
            "name": self.name,
            "description": format!("Gives the agent `{}` a task or a question, and returns its answer.", self.name),
            "inputSchema": {
                "type": "object", "properties": arguments, "required": ["input"], "additionalProperties": false,
            },
        });
        if revision.has_rich_results() {
            let properties = json!({
                "answer": text("The agent's answer"),
                "threadId": text("The conversation, if it was saved"),
                "runId": text("The run that this call was"),
            });
            tool["outputSchema"] = json!({"type": "object", "properties": properties, "required": ["answer", "runId"]});
        }
        tool
    }
}

impl Responder {
    pub(super) fn initialized(&self) -> String {
        let result = json!({
            "protocolVersion": self.revision.name(),
            "capabilities": {"tools": {}},
            "serverInfo": server_info(),
            "instructions": INSTRUCTIONS,
        });
        self.complete(result, None)
    }

    pub(super) fn discovered(&self) -> String {
        self.cacheable(json!({
            "supportedVersions": Revision::names(),
            "capabilities": {"tools": {}},
            "instructions": INSTRUCTIONS,
        }))
    }

    pub fn tools(&self, tools: &[Tool]) -> String {
        let tools: Vec<_> = tools.iter().map(|tool| tool.describe(self.revision)).collect();
        self.cacheable(json!({"tools": tools}))
    }

    fn cacheable(&self, mut result: Value) -> String {
        if !self.revision.has_sessions() {
            (result["ttlMs"], result["cacheScope"]) = (json!(CACHE_MILLIS), json!("private"));
        }
        self.complete(result, None)
    }
}
