//! Launching, watching and ending child processes.
//!
//! This is the only crate with Linux-specific code, and each such piece has a fallback.

mod child;
mod descriptors;
mod init;
mod launcher;
mod pipe;
mod socket;
mod spawner;

pub use child::{Process, find_program};
pub use descriptors::raise_descriptor_limit;
pub use init::run_as_init;
pub use launcher::{LAUNCHER_ARG, run_launcher};
pub use pipe::{PipeReader, PipeWriter, poll_chunk, stdin, stdout};
pub use socket::give_up_on_dead_peer;
pub use spawner::{Launch, Spawned, Spawner};
