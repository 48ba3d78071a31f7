//! The threads that read. They are the store's own, because the gateway's timers read several times a
//! second, which would keep a pool of blocking threads from ever shrinking.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use rusqlite::Connection;

use super::file::Location;
use super::queue::Queue;
use super::transaction::{Transaction, run};
use super::{Progress, failed};
use crate::Result;
use crate::job::Job;

/// Reads are short and bounded. With two, a large one holds up no other.
const READERS: usize = 2;

/// The threads end when the queue is dropped and empty.
pub(super) fn start(location: &Location, progress: &Arc<Progress>) -> Result<Queue> {
    let (queue, jobs) = Queue::new();
    let jobs = Arc::new(Mutex::new(jobs));
    for _ in 0..READERS {
        let (jobs, location, progress) = (jobs.clone(), location.clone(), progress.clone());
        let next = move || jobs.lock().unwrap_or_else(PoisonError::into_inner).blocking_recv();
        let work = move || {
            let mut connection = None;
            while let Some(mut job) = next() {
                // After an error, the next read gets a new connection.
                let connected = connection.take().map_or_else(|| location.connect_reader(), Ok);
                match connected.and_then(|it| read(&it, &progress, &mut *job).map(|()| it)) {
                    Ok(good) => connection = Some(good),
                    Err(error) => job.fail(error),
                }
                job.reply();
            }
        };
        thread::Builder::new().name("store-reader".into()).spawn(work).map_err(failed)?;
    }
    Ok(queue)
}

fn read(connection: &Connection, progress: &Progress, job: &mut dyn Job) -> Result<()> {
    run(connection, "BEGIN")?;
    job.attempt(&mut Transaction::new(connection, progress))?;
    run(connection, "COMMIT")
}
