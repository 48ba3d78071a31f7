//! Follows a run's records as a page would, through every cut.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use reqwest::Response;
use serde_json::Value;

use super::world::{RETRY_PAUSE, User};
use crate::api::Lines;

/// What a viewer has on its screen.
#[derive(Clone, Debug, Default)]
pub(super) struct View {
    /// Each step's index and text.
    pub(super) steps: Vec<(Value, String)>,
    /// The `result` record.
    pub(super) result: Option<Value>,
    /// The steers that came too late, and were handed back.
    pub(super) unused_steers: Vec<Value>,
    /// How often it went on from a `Last-Event-ID`.
    pub(super) resumes: usize,
    /// How often it had to take text back.
    pub(super) voided: usize,
}

impl View {
    pub(super) fn text(&self) -> String {
        self.steps.iter().map(|(_, text)| text.as_str()).collect()
    }

    fn show(&mut self, record: Value) -> Result<()> {
        match record["type"].as_str().unwrap_or_default() {
            "step" => self.steps.push((record["index"].clone(), String::new())),
            "token" => {
                let (_, text) = self.steps.last_mut().context("a token came outside any step")?;
                *text += record["text"].as_str().unwrap_or_default();
            }
            // The step begins again, with no new `step` record.
            "step_restarted" => {
                let place = self.steps.iter().rposition(|it| it.0 == record["index"]);
                let place = place.context("a step that never began was restarted")?;
                self.voided += usize::from(self.steps.drain(place..).any(|it| !it.1.is_empty()));
                self.steps.push((record["index"].clone(), String::new()));
            }
            "input_error" => self.unused_steers.push(record["line"].clone()),
            "result" => self.result = Some(record),
            _ => {}
        }
        Ok(())
    }
}

/// Reads the run's events up to its result. It also hangs up by itself, now and then.
pub(super) async fn follow(user: &User, run_id: &str, mut dice: Rng) -> Result<View> {
    let (mut view, mut last_id) = (View::default(), None::<u64>);
    while view.result.is_none() {
        let mut request = user.any_node().get(&format!("/v1/runs/{run_id}/events"));
        if let Some(id) = last_id {
            request = request.header("last-event-id", id);
        }
        let Some(response) = request.send().await.ok().filter(|it| it.status() != 503) else {
            tokio::time::sleep(RETRY_PAUSE).await;
            continue;
        };
        let status = response.status();
        ensure!(status == 200, "the events after {last_id:?} got {status}, before any result");
        view.resumes += usize::from(last_id.is_some());
        let (mut lines, mut events_left) = (Lines::new(response), dice.u8(1..100));
        let (mut id, mut data) = (None, None);
        while events_left > 0
            && let Ok(Some(line)) = lines.next().await
        {
            if let Some(text) = line.strip_prefix("id: ") {
                id = Some(text.parse::<u64>()?);
            } else if let Some(text) = line.strip_prefix("data: ") {
                data = Some(serde_json::from_str(text)?);
            } else if line.is_empty()
                && let (Some(id), Some(record)) = (id.take(), data.take())
            {
                ensure!(Some(id) > last_id, "the event {id} came after {last_id:?}");
                view.show(record)?;
                (last_id, events_left) = (Some(id), events_left - 1);
            }
        }
    }
    Ok(view)
}

/// Reads the response to a foreground run's post. `None` if it was cut.
pub(super) async fn read_response(response: Response) -> Result<Option<View>> {
    let (mut view, mut lines) = (View::default(), Lines::new(response));
    while let Ok(Some(line)) = lines.next().await {
        if !line.is_empty() {
            view.show(serde_json::from_str(line)?)?;
        }
    }
    Ok(view.result.is_some().then_some(view))
}
