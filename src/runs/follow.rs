//! Reading a run's records to its end, across cut connections and restarts.

use std::io::Read;

use anyhow::{Context, anyhow};
use jangate_protocol::sse::SseParser;
use reqwest::{Method, StatusCode};
use serde_json::Value;

use super::api::{Api, Failure, Outage};
use super::transcript::Transcript;
use crate::output::print_json;

const READ_BYTES: usize = 16 * 1024;

struct Follower<'a> {
    run_id: &'a str,
    /// That of the last record which was printed.
    cursor: Option<String>,
    /// `None` with `--json`.
    transcript: Option<Transcript>,
    outage: Outage,
}

pub(super) fn follow(
    api: &mut Api,
    run_id: &str,
    after: Option<u64>,
    json: bool,
) -> anyhow::Result<()> {
    let (cursor, transcript) = (after.map(|it| it.to_string()), (!json).then(Transcript::new));
    let mut follower = Follower { run_id, cursor, transcript, outage: Outage::default() };
    let followed = loop {
        let Err(failure) = follower.read_stream(api) else { break Ok(()) };
        if let Err(error) = api.outlast(failure, &mut follower.outage) {
            break Err(error);
        }
    };
    follower.transcript.map_or(Ok(()), Transcript::finish)?;
    followed
}

impl Follower<'_> {
    /// Succeeds once the run's last record has been read.
    fn read_stream(&mut self, api: &mut Api) -> Result<(), Failure> {
        let query = Vec::from_iter(self.cursor.clone().map(|cursor| ("after", cursor)));
        let route = format!("/{}/events", self.run_id);
        let mut response = api.send(api.request(Method::GET, &route, &query))?;
        if response.status() == StatusCode::NO_CONTENT {
            return Ok(());
        }
        // A run can be silent for days, so reaching its stream has to count as a success.
        self.outage = Outage::default();
        let (mut parser, mut buffer) = (SseParser::default(), [0; READ_BYTES]);
        loop {
            let Ok(length @ 1..) = response.read(&mut buffer) else {
                return Err(Failure::Passing(anyhow!("the connection was cut")));
            };
            let mut bytes = buffer[..length].to_vec().into();
            while let Some(data) =
                parser.next(&mut bytes).map_err(|it| Failure::Final(it.into()))?
            {
                let record = serde_json::from_slice::<Value>(&data);
                let record = record.context("a record is not JSON").map_err(Failure::Final)?;
                // Only the gateway's reason for ending a stream has no id.
                let cursor = parser.take_id().ok_or_else(|| cut_off(&record))?;
                let is_last = record["type"] == "result";
                self.print(record, &cursor).map_err(|it| Failure::Final(it.into()))?;
                self.cursor = Some(cursor);
                if is_last {
                    return Ok(());
                }
            }
        }
    }

    fn print(&mut self, mut record: Value, cursor: &str) -> std::io::Result<()> {
        if let Some(transcript) = &mut self.transcript {
            return transcript.add(record, self.run_id);
        }
        if let Some(fields) = record.as_object_mut() {
            fields.insert("cursor".into(), cursor.into());
        }
        print_json(&record.to_string())
    }
}

/// If the cause lasts, as a revoked token does, the next request is refused for it.
fn cut_off(error: &Value) -> Failure {
    Failure::Passing(anyhow!("{}", error["message"].as_str().unwrap_or("the stream was ended")))
}
