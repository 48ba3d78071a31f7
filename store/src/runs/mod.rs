//! Runs, with their journals, checkpoints, open requests and commands.
//!
//! An open run is in one of four places:
//!
//! | Place | Until |
//! | --- | --- |
//! | Behind another run of its thread | All earlier ones have ended, or it is told to stop |
//! | Ready | A node claims it. In a cluster, one reserves it first |
//! | Claimed, under a fencing number | That node releases or ends it, or is gone |
//! | Asleep | It gets a command, or its time is up |
//!
//! Its status is `waiting` while it has an unanswered request, else `running` while it is claimed,
//! else `queued`. Texts that are called opaque are the gateway's, and are never parsed here.

mod admission;
mod commands;
mod commit;
mod deletion;
mod reading;
mod recovery;
mod renaming;
mod report;
mod requests;
mod row;
mod scheduling;
mod tables;
mod tally;
mod texts;
mod types;

pub(crate) use self::tables::TABLES;
pub use self::types::*;
