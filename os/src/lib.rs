//! Launching, confining and ending child processes.
//!
//! This is the only crate with Linux-specific code.

#[cfg(not(target_os = "linux"))]
compile_error!(
    "jangate runs only on Linux. On another system, use a container or a virtual machine."
);

mod bounded;
mod child;
mod descriptors;
mod disk;
mod draft;
mod init;
mod launcher;
mod memory;
mod paths;
mod pipe;
mod sandbox;
mod socket;
mod spawner;
mod tree;

pub use bounded::{bound_this_process, run_bounded};
pub use child::{Process, find_program, lower_priority};
pub use descriptors::raise_descriptor_limit;
pub use disk::DiskLimit;
pub use draft::Draft;
pub use init::run_as_init;
pub use launcher::{LAUNCHER_ARG, run_launcher};
pub use memory::{keep_memory_until_released, release_free_memory, release_large_blocks_at_once};
pub use paths::{
    OPEN_WITHOUT_WAITING, TOO_MANY_LINKS, check_writable, open_folder_without_links,
    path_of_descriptor, real_path, without_dots,
};
pub use pipe::{PipeReader, PipeWriter, poll_chunk, stdin, stdout};
pub use sandbox::{
    Confinement, Ending, GatewayAccess, Handover, Handovers, Job, JobKind, Limit, Limits,
    Mechanism, Network, RunningAgent, RunningShell, SANDBOX_ADDRESS, SANDBOX_ARG, Trials,
    find_shell, free_memory, program_files, run_sandbox_step, system_paths,
};
pub use socket::give_up_on_dead_peer;
pub use spawner::{Launch, Spawned, Spawner};
pub use tree::{remove_tree, remove_tree_in};
