//! The store on Postgres: a small pool of connections, and a transaction for each operation.
//!
//! No setting or lock outlives its transaction, so a pooler can give each one another connection.

mod address;
mod attempt;
mod failure;
mod import;
mod pooler;
mod receipts;
mod setup;
mod tls;
mod transaction;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use deadpool_postgres::{Hook, HookError, Manager, Object, Pool, PoolError};
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_postgres::error::SqlState;

use self::address::Address;
use self::failure::Failure;
use self::receipts::Receipts;
use crate::job::{self, Job};
use crate::{Error, Need, Operation, Result, WriteCounts, failed};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE_WHILE_FULL: Duration = Duration::from_millis(2);
/// How long an operation waits for a connection that others are using.
const QUEUE_WAIT: Duration = Duration::from_secs(30);

pub struct PostgresSettings {
    /// With its password, so it is never shown.
    pub url: String,
    /// Lower-case letters, digits and underscores.
    pub schema: String,
    /// At least 2.
    pub max_connections: usize,
    /// Postgres undoes a transaction whose node is silent for this long, and so frees its locks.
    pub stall_limit: Duration,
}

pub(crate) struct Postgres {
    pool: Pool,
    /// Its hosts and ports, for errors.
    hosts: String,
    schema: String,
    stall_limit: Duration,
    /// One fewer than the pool has connections, which leaves one for the heartbeat.
    turns: Semaphore,
    /// Why Postgres counts as down. Operations then fail at once, but for one at a time that tries it.
    outage: watch::Sender<Option<Error>>,
    /// Held by that one. It has the SQLite file to import, until the database is set up.
    probe: Mutex<Option<PathBuf>>,
    waiting_for_room: Mutex<()>,
    receipts: Receipts,
    /// No connection so far has led to a pooler.
    is_direct: Arc<AtomicBool>,
    commits: AtomicU64,
    statements: AtomicU64,
}

impl Postgres {
    pub(crate) fn new(settings: PostgresSettings, file: PathBuf) -> Result<Self> {
        let PostgresSettings { url, schema, max_connections, stall_limit } = settings;
        let Address { config, trust, hosts } = Address::parse(&url).map_err(failed)?;
        let manager = Manager::new(config, tls::connector(trust).map_err(failed)?);
        let unreached = Error::Unreachable(format!("Postgres at {hosts} has not answered yet"));
        let is_direct = Arc::new(AtomicBool::new(true));
        let pool = Pool::builder(manager)
            .max_size(max_connections)
            .post_create(check_for_pooler(is_direct.clone()));
        Ok(Self {
            pool: pool.build().map_err(failed)?,
            is_direct,
            hosts,
            schema,
            stall_limit,
            turns: Semaphore::new(max_connections.saturating_sub(1)),
            outage: watch::Sender::new(Some(unreached)),
            probe: Mutex::new(Some(file)),
            waiting_for_room: Mutex::default(),
            receipts: Receipts::default(),
            commits: AtomicU64::new(0),
            statements: AtomicU64::new(0),
        })
    }

    pub(crate) fn write_counts(&self) -> WriteCounts {
        let commits = self.commits.load(Ordering::Relaxed);
        WriteCounts { commits, writes: commits }
    }

    pub(crate) fn statement_count(&self) -> u64 {
        self.statements.load(Ordering::Relaxed)
    }

    pub(crate) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        need: Need,
        operation: Operation<T>,
    ) -> Result<T> {
        let (job, outcome) = job::of(operation);
        self.spawn(need, job);
        outcome.await
    }

    /// In a task, so that a write goes ahead even if its caller stops waiting.
    fn spawn(self: &Arc<Self>, need: Need, mut job: Box<dyn Job>) {
        let this = self.clone();
        tokio::spawn(async move {
            let turn = async {
                this.reach().await?;
                if need == Need::Heartbeat {
                    return Ok(None);
                }
                tokio::select! {
                    turn = timeout(QUEUE_WAIT, this.turns.acquire()) => {
                        turn.map(Result::ok).map_err(|_| failed("Postgres does not keep up"))
                    }
                    error = this.next_outage() => Err(error),
                }
            };
            match turn.await {
                Ok(_turn) => this.carry_out(Some(need), job).await,
                Err(error) => {
                    job.fail(error);
                    job.reply();
                }
            }
        });
    }

    /// Ends an outage, if Postgres answers and no other caller is finding that out.
    pub(crate) async fn reach(self: &Arc<Self>) -> Result<()> {
        let Some(outage) = self.outage.borrow().clone() else { return Ok(()) };
        let Ok(mut file) = self.probe.try_lock() else { return Err(outage) };
        let reached = match &*file {
            Some(file) => self.set_up(file.clone()).await,
            None => self.ping().await,
        };
        file.take_if(|_| reached.is_ok());
        self.outage.send_replace(reached.clone().err());
        reached
    }

    /// A pooler accepts connections while its server is down, so this needs an answer too.
    async fn ping(&self) -> Result<()> {
        let connection = self.connect().await?;
        let why = match timeout(CONNECT_TIMEOUT, connection.batch_execute("SELECT 1")).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => failure::describe(&error),
            Err(_) => failure::NO_ANSWER.into(),
        };
        drop(Object::take(connection));
        Err(self.unreachable(&why))
    }

    async fn connect(&self) -> Result<Object> {
        match timeout(CONNECT_TIMEOUT, self.take_connection()).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(error)) => Err(match Failure::of_connecting(&error) {
                Failure::Lost(why) => self.unreachable(&why),
                other => failed(format!("cannot use Postgres at {}: {other}", self.hosts)),
            }),
            Err(_) => Err(self.unreachable(failure::NO_ANSWER)),
        }
    }

    /// While the server allows no more connections, callers wait in order for one of this node's own.
    async fn take_connection(&self) -> Result<Object, PoolError> {
        let has_some = || self.pool.status().size > 0;
        drop(self.waiting_for_room.lock().await);
        let mut first_in_line = None;
        loop {
            match self.pool.get().await {
                Err(PoolError::Backend(error))
                    if error.code() == Some(&SqlState::TOO_MANY_CONNECTIONS) && has_some() => {}
                taken => return taken,
            }
            if first_in_line.is_none() {
                first_in_line = Some(self.waiting_for_room.lock().await);
            }
            while has_some() && self.pool.status().available == 0 {
                sleep(PAUSE_WHILE_FULL).await;
            }
        }
    }

    fn unreachable(&self, why: &str) -> Error {
        Error::Unreachable(format!("cannot reach Postgres at {}: {why}", self.hosts))
    }

    /// Also ends the operations that are under way.
    fn begin_outage(&self, error: Error) -> Error {
        self.outage.send_replace(Some(error.clone()));
        self.close_idle_connections();
        error
    }

    fn close_idle_connections(&self) {
        self.pool.retain(|_, _| false);
    }

    async fn next_outage(&self) -> Error {
        let mut outage = self.outage.subscribe();
        let found = outage.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        found.unwrap_or_else(|| failed("the store has stopped"))
    }
}

fn check_for_pooler(all_are_direct: Arc<AtomicBool>) -> Hook {
    Hook::async_fn(move |client, _| {
        let all_are_direct = all_are_direct.clone();
        Box::pin(async move {
            let is_direct = pooler::is_direct(client).await.map_err(HookError::Backend)?;
            if all_are_direct.fetch_and(is_direct, Ordering::Relaxed) && !is_direct {
                tracing::info!("Postgres is behind a pooler, so no statement is prepared");
            }
            Ok(())
        })
    })
}
