//! What a host registers.

use std::sync::Arc;
use std::time::Duration;

use jangate_protocol::gateway::{RegisterParams, RegisterResult};
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::tools::{ToolDeclaration, parse_declarations};
use serde_json::json;

const DEFAULT_MAX_CONCURRENT: usize = 64;
const MAX_CONCURRENT: usize = 1024;
const DEFAULT_TIMEOUT_SECONDS: f64 = 120.0;
const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;
/// Declarations are copied into every session, and sent with every provider request.
const MAX_DECLARATION_BYTES: usize = 1024 * 1024;

/// One version of a toolset.
#[derive(Debug)]
pub(crate) struct Definition {
    pub(crate) toolset: String,
    pub(crate) tools: Vec<RemoteTool>,
    /// From the model's call to the host's answer, any wait for a free replica included.
    pub(crate) timeout: Duration,
}

#[derive(Debug, Clone)]
pub(crate) struct RemoteTool {
    pub(crate) declaration: ToolDeclaration,
    pub(crate) advertised: String,
    /// The declaration with its keys sorted. Replicas can stand in for each other where it is equal.
    pub(crate) fingerprint: Arc<str>,
}

impl Definition {
    pub(super) fn has(&self, fingerprint: &str) -> bool {
        self.tools.iter().any(|tool| *tool.fingerprint == *fingerprint)
    }
}

pub(crate) struct Registration {
    pub(crate) definition: Arc<Definition>,
    pub(crate) max_concurrent: usize,
    /// The subject of the host's token.
    pub(crate) subject: String,
    /// Milliseconds since the Unix epoch, by which all nodes agree on the newest.
    pub(crate) at: u64,
}

impl Registration {
    pub(crate) fn parse(params: RegisterParams, subject: &str, at: u64) -> Result<Self, RpcError> {
        let max_concurrent = params.max_concurrent.unwrap_or(DEFAULT_MAX_CONCURRENT);
        if !(1..=MAX_CONCURRENT).contains(&max_concurrent) {
            return Err(RpcError::invalid_params(format!(
                "maxConcurrent must be from 1 to {MAX_CONCURRENT}"
            )));
        }
        let seconds = params.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        if !(seconds > 0.0 && seconds <= MAX_TIMEOUT_SECONDS) {
            let why = format!("timeoutSeconds must be above 0, and at most {MAX_TIMEOUT_SECONDS}");
            return Err(RpcError::invalid_params(why));
        }
        let declarations = parse_declarations(params.tools).map_err(RpcError::invalid_tools)?;
        let tool = |declaration: ToolDeclaration| {
            let mut canonical = json!(declaration);
            canonical.sort_all_objects();
            let advertised = declaration.advertised_name();
            RemoteTool { declaration, advertised, fingerprint: canonical.to_string().into() }
        };
        let tools: Vec<RemoteTool> = declarations.into_iter().map(tool).collect();
        if tools.iter().map(|tool| tool.fingerprint.len()).sum::<usize>() > MAX_DECLARATION_BYTES {
            return Err(RpcError::invalid_tools(format!(
                "the declarations are over {MAX_DECLARATION_BYTES} bytes"
            )));
        }
        let timeout = Duration::from_secs_f64(seconds);
        let definition = Arc::new(Definition { toolset: params.toolset, tools, timeout });
        Ok(Self { definition, max_concurrent, subject: subject.to_owned(), at })
    }

    pub(crate) fn result(&self) -> RegisterResult {
        let Definition { toolset, tools, timeout } = &*self.definition;
        RegisterResult {
            toolset: toolset.clone(),
            tools: tools.iter().map(|tool| tool.advertised.clone()).collect(),
            max_concurrent: self.max_concurrent,
            timeout_seconds: timeout.as_secs_f64(),
        }
    }
}
