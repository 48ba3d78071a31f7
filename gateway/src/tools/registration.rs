//! What a tool host registers.

use std::sync::Arc;
use std::time::Duration;

use jangate_lease::toolsets::ToolsetVersion;
use jangate_protocol::gateway::{RegisterParams, RegisterResult};
use jangate_protocol::jsonrpc::RpcError;

const DEFAULT_MAX_CONCURRENT: usize = 64;
const MAX_CONCURRENT: usize = 1024;
const DEFAULT_TIMEOUT_SECONDS: f64 = 120.0;
const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;

pub(super) struct Registration {
    pub(super) version: Arc<ToolsetVersion>,
    pub(super) max_concurrent: usize,
    /// The subject of the host's token.
    pub(super) subject: String,
    /// Milliseconds since the Unix epoch, so that all nodes agree on which version is the newest.
    pub(super) at: u64,
}

impl Registration {
    pub(super) fn parse(params: &RegisterParams, subject: &str, at: u64) -> Result<Self, RpcError> {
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
        let timeout = Duration::from_secs_f64(seconds);
        let version = Arc::new(ToolsetVersion::read(&params.toolset, params.tools.get(), timeout)?);
        Ok(Self { version, max_concurrent, subject: subject.to_owned(), at })
    }

    pub(super) fn result(&self) -> RegisterResult {
        let ToolsetVersion { toolset, tools, timeout } = &*self.version;
        RegisterResult {
            toolset: toolset.clone(),
            tools: tools.iter().map(|tool| tool.declaration.advertised.clone()).collect(),
            max_concurrent: self.max_concurrent,
            timeout_seconds: timeout.as_secs_f64(),
        }
    }
}
