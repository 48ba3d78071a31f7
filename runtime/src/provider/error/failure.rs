//! A provider's error as the failure of a turn.

use jangate_protocol::broker::{Kind, RequestFailure};
use jangate_protocol::excerpt;
use jangate_protocol::rpc::FailureKind;

use super::{ErrorKind, ProviderError, Report, explain};
use crate::agent::Failure;
use crate::provider::Model;

const MAX_MESSAGE_BYTES: usize = 2000;

impl ProviderError {
    /// For a request that an ACP agent has made of `model`, as the broker reports it.
    pub(crate) fn of_agents_request(failure: &RequestFailure, model: &Model) -> Self {
        let report = Report::read(failure.body.as_bytes());
        let message = excerpt(&report.message, MAX_MESSAGE_BYTES);
        if let Some(kind) = &failure.kind {
            return Self::of_broker(Kind::parse(kind), &model.provider, &message);
        }
        let kind = report.kind(failure.status, &model.settings);
        let said = failure.status.map(|it| format!("HTTP {it}: ")).unwrap_or_default() + &message;
        Self::new(kind, explain(kind, &model.provider, &model.id, &said, report.retry_after))
    }
}

impl From<ProviderError> for Failure {
    fn from(error: ProviderError) -> Self {
        let kind = match error.kind {
            ErrorKind::ContextOverflow => FailureKind::ContextOverflow,
            ErrorKind::ContentRefused => FailureKind::ContentRefused,
            ErrorKind::ImagesRefused => FailureKind::ImagesRefused,
            ErrorKind::RateLimited => FailureKind::RateLimited,
            ErrorKind::Unreachable | ErrorKind::Unavailable | ErrorKind::TimedOut => {
                FailureKind::ProviderUnavailable
            }
            ErrorKind::KeyRefused => FailureKind::ProviderKey,
            ErrorKind::OutOfCredit => FailureKind::ProviderCredit,
            ErrorKind::UnknownModel => FailureKind::UnknownModel,
            ErrorKind::SettingRefused(_) => FailureKind::SettingRefused,
            ErrorKind::ToolsRefused => FailureKind::ToolsRefused,
            ErrorKind::Account => FailureKind::ProviderAccount,
            ErrorKind::ServerError | ErrorKind::BrokenStream | ErrorKind::Unusable => {
                FailureKind::ProviderError
            }
            ErrorKind::Misconfigured | ErrorKind::NeedsResponses => FailureKind::Misconfigured,
            ErrorKind::BudgetSpent => FailureKind::QuotaExceeded,
            ErrorKind::NotLeased => FailureKind::Internal,
        };
        Self { kind, message: error.message, unreachable: error.unreachable }
    }
}
