//! Landlock: which files a command can reach, and which processes.

use std::io;
use std::os::fd::OwnedFd;

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, NetPort, PathBeneath, PathFd,
    Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, getppid, kill_process_group, test_kill_process};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::{Confinement, Mechanism, Network, syscall_filter, syscall_proxy, system_paths};

/// The first Landlock version that can restrict signals. It came with Linux 6.12.
const NEEDED: ABI = ABI::V6;

const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

fn ruleset() -> Result<Ruleset, RulesetError> {
    strict().handle_access(AccessFs::from_all(NEEDED))?.scope(Scope::from_all(NEEDED))
}

/// Checks that this kernel can confine a command, by confining a temporary thread.
pub(super) fn check() -> io::Result<()> {
    let trial = std::thread::Builder::new().spawn(|| {
        ruleset().and_then(|it| it.create()?.restrict_self()).map_err(|_| {
            io::Error::other("this kernel lacks Landlock ABI 6 (Linux 6.12), or has it turned off")
        })?;
        syscall_proxy::check()?;
        syscall_filter::restrict(&Mechanism::Landlock, &Network::Closed, super::JobKind::Trial)
    })?;
    trial.join().unwrap_or_else(|_| Err(io::Error::other("the trial of confinement crashed")))
}

/// Permanently gives up access to all but these folders, what may be read, and the proxy's port.
pub(super) fn enter(
    writable: &[OwnedFd],
    confinement: &Confinement,
    proxy_port: Option<u16>,
) -> io::Result<()> {
    let restrict = || {
        let mut rules = match proxy_port {
            None => ruleset()?.create()?,
            Some(port) => (ruleset()?.handle_access(AccessNet::from_all(NEEDED))?.create()?)
                .add_rule(NetPort::new(port, AccessNet::ConnectTcp))?,
        };
        let own = AccessFs::from_all(NEEDED) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
        for folder in writable {
            rules = rules.add_rule(PathBeneath::new(folder, own))?;
        }
        let readable = system_paths().chain(confinement.readable.clone());
        let readable = readable.map(|path| (path, AccessFs::from_read(NEEDED)));
        let devices = DEVICES.map(|path| (path.into(), AccessFs::ReadFile | AccessFs::WriteFile));
        for (path, access) in readable.chain(devices) {
            if let Ok(opened) = PathFd::new(&path) {
                let access =
                    if path.is_dir() { access } else { access & AccessFs::from_file(NEEDED) };
                rules = rules.add_rule(PathBeneath::new(opened, access))?;
            }
        }
        rules.restrict_self()
    };
    // This also sets no_new_privs, so that root does not get its capabilities back at exec.
    restrict().map_err(io::Error::other)?;
    drop_capabilities()
}

/// Drops the calling thread's capabilities. Other threads keep theirs.
pub(super) fn drop_capabilities() -> io::Result<()> {
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(set_capabilities(None, sets)?)
}

/// Proof that this process can signal only the processes that it starts from now on.
#[derive(Clone, Copy)]
pub(super) struct SignalScope(());

impl SignalScope {
    pub(super) fn enter() -> io::Result<Self> {
        let parent = getppid().ok_or_else(|| io::Error::other("the supervisor has no parent"))?;
        test_kill_process(parent)?;
        // Early kernels let no file move between folders unless every ruleset says that it may.
        let moves = PathBeneath::new(PathFd::new("/").map_err(io::Error::other)?, AccessFs::Refer);
        let restrict = || {
            let rules = strict().scope(Scope::Signal)?.handle_access(AccessFs::Refer)?.create()?;
            rules.add_rule(moves)?.restrict_self()
        };
        restrict().map_err(io::Error::other)?;
        // Without the scope, `kill_all` would kill every process of this user, so check that it works.
        match test_kill_process(parent) {
            Err(Errno::PERM) => Ok(Self(())),
            _ => Err(io::Error::other("the kernel does not keep signals in")),
        }
    }

    /// `kill(-1)` reaches every descendant in one step, so none can escape by `setsid` or by forking.
    pub(super) fn kill_all(self) {
        let _ = kill_process_group(Pid::INIT, Signal::KILL);
    }
}
