//! What a profile and its child make of the options of a `turn/start`.

use std::num::NonZeroU32;

use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{ClientKind, Policy, check_method, no_checkpoints};
use crate::frame::{ClientFrame, Members, Spliced};

/// A value of the wrong type is left for the child to refuse.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TurnOptions {
    history: Option<IgnoredAny>,
    run_id: Option<IgnoredAny>,
    output_schema: Option<IgnoredAny>,
    max_steps: Option<Value>,
}

impl Policy {
    /// The checks that the gateway's own routes have made before they take a lease.
    pub(super) fn check_clients_turn(&self, frame: &ClientFrame) -> Result<(), RpcError> {
        let TurnOptions { history, run_id, .. } = frame.named()?;
        if run_id.is_some() {
            return Err(no_checkpoints("runId"));
        }
        if history.is_some() {
            check_method(&self.profile, method::SESSION_HISTORY_SET)?;
        }
        Ok(())
    }

    /// `None` if the frame can go on as it is.
    pub(super) fn fit_turn_to_child(
        &self,
        frame: &ClientFrame,
    ) -> Result<Option<Spliced>, RpcError> {
        let options: TurnOptions = frame.named()?;
        // The child might ignore the schema.
        if options.output_schema.is_some() && !self.capabilities.output_schema {
            let why = "this profile's runtime does not support outputSchema";
            return Err(RpcError::invalid_params(why));
        }
        if self.steps_to_enforce(&options).is_none() {
            return Ok(None);
        }
        let mut params = Members::of(frame.params_text())?;
        params.0.remove("maxSteps");
        Ok(Some(Spliced::request(&frame.id, method::TURN_START, Spliced::object(params.draft()))))
    }

    /// The `maxSteps` of a route's turn, if the child cannot apply it and the lease has to.
    pub(crate) fn steps_to_enforce(&self, options: &TurnOptions) -> Option<NonZeroU32> {
        let is_left_to_lease = self.client != ClientKind::Rpc && !self.capabilities.max_steps;
        NonZeroU32::deserialize(options.max_steps.as_ref().filter(|_| is_left_to_lease)?).ok()
    }

    pub(crate) fn has_checkpoints(&self, options: &TurnOptions) -> bool {
        options.run_id.is_some() && self.capabilities.checkpoints
    }
}
