//! What a host registers.

use std::sync::Arc;
use std::time::Duration;

use jangate_protocol::gateway::{RegisterParams, RegisterResult};
use jangate_protocol::json::Fingerprint;
use jangate_protocol::jsonrpc::RpcError;

use super::declared::{self, Declared};

const DEFAULT_MAX_CONCURRENT: usize = 64;
const MAX_CONCURRENT: usize = 1024;
const DEFAULT_TIMEOUT_SECONDS: f64 = 120.0;
const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;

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
    pub(crate) declaration: Declared,
    /// Of the declaration. Replicas can stand in for each other where it is equal.
    pub(crate) fingerprint: Fingerprint,
}

impl Definition {
    pub(super) fn has(&self, fingerprint: Fingerprint) -> bool {
        self.tools.iter().any(|tool| tool.fingerprint == fingerprint)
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
    pub(crate) fn parse(params: &RegisterParams, subject: &str, at: u64) -> Result<Self, RpcError> {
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
        let tool = |declaration: Declared| {
            let fingerprint = declaration.fingerprint().map_err(RpcError::invalid_tools)?;
            Ok(RemoteTool { declaration, fingerprint })
        };
        let tools = declared::read(params.tools.get())?.into_iter().map(tool);
        let tools = tools.collect::<Result<_, RpcError>>()?;
        let timeout = Duration::from_secs_f64(seconds);
        let definition = Arc::new(Definition { toolset: params.toolset.clone(), tools, timeout });
        Ok(Self { definition, max_concurrent, subject: subject.to_owned(), at })
    }

    pub(crate) fn result(&self) -> RegisterResult {
        let Definition { toolset, tools, timeout } = &*self.definition;
        RegisterResult {
            toolset: toolset.clone(),
            tools: tools.iter().map(|tool| tool.declaration.advertised.clone()).collect(),
            max_concurrent: self.max_concurrent,
            timeout_seconds: timeout.as_secs_f64(),
        }
    }
}
