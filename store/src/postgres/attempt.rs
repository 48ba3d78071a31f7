//! Carrying out one operation: its transaction, its deadline, and trying it again where that is safe.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use deadpool_postgres::Object;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::Postgres;
use super::failure::{Failure, NO_ANSWER};
use super::receipts::Receipt;
use super::transaction::{Ending, Transaction};
use crate::job::Job;
use crate::{Error, Need, failed};

const MAX_ATTEMPTS: u32 = 3;
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(3);
const OPERATION_TIMEOUT: Duration = Duration::from_secs(30);
/// An import can have years of usage, and other nodes' imports come first.
const SETUP_TIMEOUT: Duration = Duration::from_secs(30 * 60);

impl Postgres {
    /// Replies to the job. Without a `need` it is the set-up, which is synced and does no harm twice.
    pub(super) async fn carry_out(self: &Arc<Self>, need: Option<Need>, mut job: Box<dyn Job>) {
        let mut error = None;
        for _ in 0..MAX_ATTEMPTS {
            let connection = match self.connect().await {
                Ok(connection) => connection,
                Err(why) => {
                    error = Some(self.begin_outage(why));
                    break;
                }
            };
            let receipt = (need == Some(Need::DurableWrite)).then(|| self.receipts.take());
            let Some((tried, ending)) = self.attempt(connection, need, receipt.as_ref(), job).await
            else {
                return;
            };
            job = tried;
            let may_repeat;
            (error, may_repeat) = self.judge(ending, receipt).await;
            if !may_repeat {
                break;
            }
        }
        error.into_iter().for_each(|error| job.fail(error));
        job.reply();
    }

    /// An operation is plain code that waits for each statement, so it has a thread. `None` if the
    /// runtime is shutting down.
    async fn attempt(
        self: &Arc<Self>,
        connection: Object,
        need: Option<Need>,
        receipt: Option<&Receipt>,
        mut job: Box<dyn Job>,
    ) -> Option<(Box<dyn Job>, Ending)> {
        let (cut, is_cut) = watch::channel(None);
        let (this, opening) = (self.clone(), self.opening(need, receipt));
        let mut running = spawn_blocking(move || {
            let mut transaction = Transaction::new(&this, &connection, opening, is_cut);
            let outcome = job.attempt(&mut transaction);
            let (ending, is_reusable) = transaction.end(outcome);
            if !is_reusable {
                drop(Object::take(connection));
            }
            (job, ending)
        });
        let too_late = async {
            match need {
                Some(Need::Heartbeat) => {
                    sleep(HEARTBEAT_TIMEOUT).await;
                    self.begin_outage(self.unreachable(NO_ANSWER))
                }
                _ => {
                    sleep(need.map_or(SETUP_TIMEOUT, |_| OPERATION_TIMEOUT)).await;
                    failed("Postgres took too long over an operation")
                }
            }
        };
        // The set-up is what ends the first outage.
        let outage =
            async { if need.is_some() { self.next_outage().await } else { pending().await } };
        let why = tokio::select! {
            biased;
            done = &mut running => return done.ok(),
            why = too_late => why,
            why = outage => why,
        };
        cut.send_replace(Some(why));
        running.await.ok()
    }

    /// The statements that begin a transaction. Each setting lasts only until its end.
    fn opening(&self, need: Option<Need>, receipt: Option<&Receipt>) -> String {
        let (schema, longest) = (&self.schema, OPERATION_TIMEOUT.as_millis());
        let level = match need {
            Some(Need::Snapshot) => "REPEATABLE READ READ ONLY",
            _ => "READ COMMITTED",
        };
        // Between two statements, the set-up reads a file.
        let (stall, longest) =
            need.map_or((longest, 0), |_| (self.stall_limit.as_millis(), longest));
        let mut text = format!(
            "BEGIN ISOLATION LEVEL {level}; SET LOCAL search_path = \"{schema}\"; \
             SET LOCAL idle_in_transaction_session_timeout = {stall}; SET LOCAL statement_timeout = {longest}"
        );
        if matches!(need, Some(Need::RepeatableWrite | Need::Heartbeat)) {
            text += "; SET LOCAL synchronous_commit = off";
        }
        text.extend(receipt.map(|receipt| format!("; {}", receipt.statement())));
        text
    }

    /// The operation's error if it has not taken effect, and whether to try it again.
    async fn judge(
        self: &Arc<Self>,
        ending: Ending,
        receipt: Option<Receipt>,
    ) -> (Option<Error>, bool) {
        let is_counted = receipt.is_some();
        let (failure, has_changed) = match (ending, receipt) {
            (Ending::Unknown(failure), Some(receipt)) => {
                // Whatever cut this connection has probably cut the others.
                self.close_idle_connections();
                match self.was_committed(receipt).await {
                    Some(true) => (None, true),
                    Some(false) => (Some(failure), false),
                    None => return (Some(Error::Unsure), false),
                }
            }
            (Ending::Committed { has_changed }, receipt) => {
                receipt.into_iter().for_each(|it| self.receipts.put_back(it));
                (None, has_changed)
            }
            // Its receipt is dropped, since the server may hold that row until it notices.
            (Ending::Undone(failure) | Ending::Unknown(failure), _) => (Some(failure), false),
        };
        self.commits.fetch_add((is_counted && has_changed).into(), Ordering::Relaxed);
        match failure {
            None => (None, false),
            Some(Failure::Lost(why)) => {
                self.close_idle_connections();
                (Some(self.unreachable(&why)), true)
            }
            Some(Failure::Conflict(why)) => (Some(failed(why)), true),
            Some(Failure::Final(error) | Failure::Cut(error)) => (Some(error), false),
        }
    }
}
