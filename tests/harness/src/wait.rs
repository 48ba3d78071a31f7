//! Waits that fail the test, with the name of what never happened, instead of hanging.

use std::time::Duration;

/// Only a failing test waits this long, so it can allow for a very busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Waits for an event.
pub async fn soon<T>(what: &str, future: impl IntoFuture<Output = T>) -> T {
    let outcome = tokio::time::timeout(TIME_LIMIT, future).await;
    outcome.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// Polls a condition that no event announces, such as a process being gone.
pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    until_it_says(what, async || holds()).await;
}

/// Polls a condition that takes a request to check, such as a metric's value.
pub async fn until_it_says(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}
