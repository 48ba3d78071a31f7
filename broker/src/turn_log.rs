//! How the requests of an ACP agent's turn have fared. No I/O.
//!
//! Agents hide a provider's refusal, retry it for ever, or report the usage of only their last request.
//! So their bridge asks the broker.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use jangate_protocol::broker::{Kind, RequestFailure, TurnReport};
use jangate_protocol::event::Usage as Reported;

use crate::Usage;
use crate::refusal::Refusal;

/// The starts of the data of each API's error event.
const ERROR_DATA: [&str; 3] = [r#"{"error""#, r#"{"type":"error""#, r#"{"type":"response.failed""#];
const ERROR_EVENTS: [&str; 2] = ["error", "response.failed"];

#[derive(Default)]
pub(crate) struct TurnLog(Mutex<Log>);

#[derive(Default)]
struct Log {
    /// 0 is no limit.
    max_requests: u32,
    /// Those that were let through, and have not failed.
    requests: u32,
    report: TurnReport,
    /// The tokens so far, as in [`counts`].
    totals: [u64; 4],
}

fn counts(Usage { tokens, .. }: Usage) -> [u64; 4] {
    let written = tokens.cache_write.saturating_add(tokens.cache_write_1h);
    [tokens.input, tokens.cached_input, written, tokens.output]
}

impl TurnLog {
    pub(crate) fn new(max_requests: u32) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Log { max_requests, ..Log::default() })))
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn report(&self) -> TurnReport {
        let log = self.log();
        let [input, cached, written, output] = log.totals;
        let prompt = input.saturating_add(cached).saturating_add(written);
        let usage = Reported {
            prompt_tokens: Some(prompt),
            completion_tokens: Some(output),
            total_tokens: Some(prompt.saturating_add(output)),
            cached_tokens: Some(cached),
            cache_write_tokens: Some(written),
            ..Reported::default()
        };
        TurnReport { usage, ..log.report.clone() }
    }

    /// Counts a request for a model's text.
    pub(crate) fn admit(self: &Arc<Self>) -> Result<Arc<LoggedRequest>, Refusal> {
        let mut log = self.log();
        if log.max_requests > 0 && log.requests >= log.max_requests {
            log.report.is_over_limit = true;
            let why = format!("this turn has made its {} requests to the model", log.max_requests);
            return Err(Refusal::new(Kind::Forbidden, why));
        }
        log.requests = log.requests.saturating_add(1);
        log.report.open += 1;
        Ok(Arc::new(LoggedRequest { turn: self.clone(), counted: Mutex::default() }))
    }
}

/// It is open until it is dropped.
pub(crate) struct LoggedRequest {
    turn: Arc<TurnLog>,
    counted: Mutex<[u64; 4]>,
}

impl LoggedRequest {
    pub(crate) fn set_usage(&self, usage: Usage) {
        let (now, mut counted) =
            (counts(usage), self.counted.lock().unwrap_or_else(PoisonError::into_inner));
        let before = std::mem::replace(&mut *counted, now);
        for ((total, before), now) in self.turn.log().totals.iter_mut().zip(before).zip(now) {
            *total = total.saturating_sub(before).saturating_add(now);
        }
    }

    /// The provider has begun its reply. Only a whole one ends a row of failures.
    pub(crate) fn accept(&self) {
        self.turn.log().report.failure = None;
    }

    pub(crate) fn succeed(&self) {
        let report = &mut self.turn.log().report;
        if report.failure.is_none() {
            report.failures = 0;
        }
    }

    pub(crate) fn fail(&self, status: Option<u16>, kind: Option<&str>, body: &[u8]) {
        let (kind, body) = (kind.map(Into::into), String::from_utf8_lossy(body).into());
        let mut log = self.turn.log();
        // One that failed within its stream may have been billed, so it stays counted.
        log.requests = log.requests.saturating_sub(status.is_some().into());
        log.report.failure = Some(RequestFailure { status, kind, body });
        log.report.failures = log.report.failures.saturating_add(1);
    }

    /// Looks for an error event in whole lines of a stream.
    pub(crate) fn read_events(&self, lines: &Bytes) {
        let mut is_error = false;
        for line in lines.split(|byte| *byte == b'\n') {
            if let Some(name) = line.strip_prefix(b"event:") {
                is_error = ERROR_EVENTS.iter().any(|it| it.as_bytes() == name.trim_ascii());
            } else if let Some(data) = line.strip_prefix(b"data:").map(<[u8]>::trim_ascii)
                && (is_error || ERROR_DATA.iter().any(|it| data.starts_with(it.as_bytes())))
            {
                return self.fail(None, None, data);
            }
        }
    }
}

impl Drop for LoggedRequest {
    fn drop(&mut self) {
        self.turn.log().report.open -= 1;
    }
}
