//! Tells the operator of a failed turn that only they can mend. The provider's own message is
//! never logged, since it can quote the conversation.

use jangate_lease::frame::{Milestone, Progress};
use jangate_protocol::excerpt;
use jangate_protocol::rpc::FailureKind;

use super::{LeaseNames, MAX_NAME_BYTES};

/// The first request of the running turn's latest step. A failure has its kind, even after fallbacks.
#[derive(Default)]
pub(super) struct LastRequest {
    provider: Option<String>,
    model: Option<String>,
    http_status: Option<u16>,
}

impl LastRequest {
    pub(super) fn follow(&mut self, Progress { run, milestone, .. }: &Progress) {
        match milestone {
            _ if !run.is_empty() => {}
            Milestone::Step { .. } => *self = Self::default(),
            Milestone::Request { provider, model, .. } if self.model.is_none() => {
                let short = |name: &String| excerpt(name, MAX_NAME_BYTES);
                *self = Self {
                    provider: provider.as_ref().map(short),
                    model: Some(short(model)),
                    http_status: None,
                };
            }
            Milestone::Failed { http_status } => self.http_status = *http_status,
            _ => {}
        }
    }

    pub(super) fn log_failure(&self, kind: FailureKind, names: &LeaseNames, profile: &str) {
        let cause = match kind {
            FailureKind::ProviderKey => {
                "the provider refused its API key; correct the key, and reload"
            }
            FailureKind::ProviderCredit => {
                "the provider's credit or quota is spent; add credit or raise the limit there"
            }
            FailureKind::ProviderAccount => {
                "the provider does not allow the account this request; check its permissions there"
            }
            FailureKind::UnknownModel => {
                "the model is unknown or retired; change the profile's `model` or `models`"
            }
            FailureKind::RateLimited => "the provider's rate limit outlasted the retries",
            FailureKind::ProviderUnavailable => {
                "the provider could not be reached, or was overloaded"
            }
            FailureKind::SettingRefused => {
                "the provider refused a setting; `jangate config check --live` shows whether it is in the config"
            }
            FailureKind::ToolsRefused => "the provider refused the session's tools",
            FailureKind::Misconfigured => {
                "the model has no provider, or needs another api_type; `jangate config check --live` says what to change"
            }
            FailureKind::ProviderError => {
                "the provider failed; `jangate config check --live` shows whether it works at all"
            }
            _ => return,
        };
        let Self { provider, model, http_status } = self;
        let (LeaseNames { lease, run }, kind) = (names, kind.name());
        tracing::warn!(lease, run, profile, kind, provider, model, http_status, "{cause}");
    }
}
