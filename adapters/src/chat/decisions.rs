//! Approvals and denials that turn up in a posted history, or after their turn has ended.
//!
//! CopilotKit records the user's decision as the call's tool message, and posts that ever after.
//! It is no result, and must not reach the model as one.

use std::collections::HashMap;

use jangate_protocol::content::Content;
use jangate_protocol::threads::{CallStatus, Role, ThreadMessage};
use jangate_protocol::tools::Capability;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Answer, Exchange};
use crate::json::{Members, parse};
use crate::messages::{UNFINISHED, denial, result, status};
use crate::params::FrontendTool;

/// A tool message that reads as an interrupt's payload, or as what stands for a missing one.
#[derive(Default, Deserialize)]
pub(crate) struct Decision {
    approved: Option<bool>,
    reason: Option<String>,
    status: Option<Resolution>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Resolution {
    Resolved,
    Cancelled,
}

impl Decision {
    pub(crate) fn read(message: &ThreadMessage) -> Option<Self> {
        let Some(Content::Text(text)) = &message.content else { return None };
        if let Ok(approved) = text.parse() {
            return Some(Self { approved: Some(approved), ..Self::default() });
        }
        // serde would also read a struct from an array.
        let object = Some(text).filter(|text| text.starts_with('{'))?;
        let decision: Self = serde_json::from_str(object).ok()?;
        (decision.approved.is_some() || decision.status.is_some()).then_some(decision)
    }

    /// A frontend's tool could return anything, so for one of those only an object that has nothing
    /// but a decision's keys is taken for a decision.
    fn has_no_other_keys(message: &ThreadMessage) -> bool {
        let Some(Content::Text(text)) = &message.content else { return false };
        parse::<Members<IgnoredAny, 2>>(text.as_bytes()).is_ok_and(|Members(members)| {
            members.iter().all(|(key, _)| matches!(&**key, "approved" | "reason" | "status"))
        })
    }

    /// What is known of a call that has a decision and no result.
    fn into_result(self, call_id: String) -> ThreadMessage {
        match self.approved {
            Some(true) => result(call_id, CallStatus::Interrupted, UNFINISHED.into()),
            _ => result(call_id, CallStatus::Denied, denial(self.reason.as_deref())),
        }
    }
}

impl Exchange {
    /// Replaces each recorded decision with what it says of its call. A frontend's tool that needs
    /// no approval is left alone, since its real result may well be `{"approved": true}`.
    pub(super) fn resolve_decisions(&mut self, tools: &[FrontendTool]) {
        let mut decided = std::mem::take(&mut self.read_as_decisions);
        if decided.is_empty() {
            return;
        }
        let capabilities: HashMap<_, _> =
            tools.iter().map(|tool| (tool.page_name(), tool.capability)).collect();
        let frontends_calls: HashMap<_, _> = (self.steps.iter().flat_map(|step| &step.tool_calls))
            .filter_map(|call| Some((call.id.clone(), *capabilities.get(&*call.function.name)?)))
            .collect();
        for step in &mut self.steps {
            if let Some(call_id) = step.tool_call_id.as_ref().and_then(|id| decided.take(id))
                && frontends_calls.get(&call_id).is_none_or(|capability| {
                    *capability == Capability::Actuator && Decision::has_no_other_keys(step)
                })
                && let Some(decision) = Decision::read(step)
            {
                *step = decision.into_result(call_id);
            }
        }
    }

    /// Makes a denial the result of its call, if the post has it only beside the history, as in
    /// AG-UI. The call that a turn asks about is always the last one that the frontend was shown.
    pub(super) fn add_late_denial(&mut self, answers: &[Answer]) {
        let reason = answers.iter().find_map(|answer| match answer {
            Answer::Approval { is_approved: false, reason, .. } => Some(reason.as_deref()),
            _ => None,
        });
        let last_reply = self.steps.iter().rposition(|step| step.role == Role::Assistant);
        let (Some(reason), Some(reply)) = (reason, last_reply) else { return };
        let Some(call) = self.steps[reply].tool_calls.last() else { return };
        let is_settled = |step: &ThreadMessage| {
            step.tool_call_id.as_ref() == Some(&call.id) || status(step) == CallStatus::Denied
        };
        if !self.steps[reply..].iter().any(is_settled) {
            self.steps.push(result(call.id.clone(), CallStatus::Denied, denial(reason)));
        }
    }
}
