//! A run's plan, which only its records hold.

use std::io::Read;
use std::time::Duration;

use jangate_protocol::event::{Event, PlanEntry};
use jangate_protocol::runs::Run;
use jangate_protocol::sse::SseParser;
use reqwest::Method;
use serde_json::Value;

use super::api::Api;

const MAX_READ_BYTES: u64 = 16 << 20;
const READ_BYTES: usize = 16 * 1024;
const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// The last one before the run ended, or asked what it waits for. `None` too if that cannot be read
/// quickly, and while the run goes on, when nothing marks the last of its records so far.
pub(super) fn latest(api: &mut Api, run: &Run) -> Option<Vec<PlanEntry>> {
    let request = run.pending.last().and_then(|it| serde_json::from_str::<Value>(it.get()).ok());
    if request.is_none() && !run.status.has_ended() {
        return None;
    }
    let events = api.request(Method::GET, &format!("/{}/events", run.run_id), &[]);
    let mut response = api.send(events.timeout(READ_TIMEOUT)).ok()?.take(MAX_READ_BYTES);
    let (mut parser, mut buffer, mut plan) = (SseParser::default(), [0; READ_BYTES], None);
    loop {
        let length = response.read(&mut buffer).ok().filter(|length| *length > 0)?;
        let mut bytes = buffer[..length].to_vec().into();
        while let Some(data) = parser.next(&mut bytes).ok()? {
            let record: Value = serde_json::from_slice(&data).ok()?;
            if record["type"] == "result" || Some(&record) == request.as_ref() {
                return plan;
            }
            if let Ok(Event::Plan { entries }) = serde_json::from_value(record) {
                plan = Some(entries);
            }
        }
    }
}
