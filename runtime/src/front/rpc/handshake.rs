//! `initialize` and `initialized`.

use jangate_protocol::PROTOCOL_VERSION;
use jangate_protocol::content::ContentCaps;
use jangate_protocol::jsonrpc::{NOT_INITIALIZED, RpcError};
use jangate_protocol::rpc::{Capabilities, Implementation, InitializeParams, InitializeResult};

use super::envelope::Params;

#[derive(Default)]
pub(super) struct Handshake {
    client_name: Option<String>,
    confirmed: bool,
}

impl Handshake {
    /// Starts the handshake, or starts it again. A refusal also ends an earlier handshake.
    pub(super) fn initialize(
        &mut self,
        params: Params,
        capabilities: Capabilities,
    ) -> Result<InitializeResult, RpcError> {
        *self = Self::default();
        let params: InitializeParams = params.read()?;
        if params.protocol_version != PROTOCOL_VERSION {
            return Err(RpcError::invalid_params(format!(
                "protocolVersion {} is not supported; use {PROTOCOL_VERSION}",
                params.protocol_version
            )));
        }
        let Implementation { name, version } = params.client_info;
        if name.is_empty() || version.is_empty() {
            return Err(RpcError::invalid_params("clientInfo needs a name and a version"));
        }
        *self = Self { client_name: Some(name), confirmed: false };
        Ok(InitializeResult {
            protocol_version: PROTOCOL_VERSION,
            server_info: Implementation {
                name: "jangate".into(),
                version: env!("CARGO_PKG_VERSION").into(),
            },
            capabilities,
            input_content_parts: ContentCaps::default(),
        })
    }

    pub(super) fn confirm(&mut self) {
        self.confirmed = self.client_name.is_some();
    }

    pub(super) fn require(&self) -> Result<(), RpcError> {
        self.confirmed.then_some(()).ok_or_else(|| {
            RpcError::new(NOT_INITIALIZED, "send `initialize`, then the notification `initialized`")
        })
    }

    pub(super) fn client_is_jans_adk(&self) -> bool {
        matches!(self.client_name.as_deref(), Some("jan-adk" | "@janhq/adk"))
    }
}
