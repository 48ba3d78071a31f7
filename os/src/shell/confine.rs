//! Landlock: which files a command can reach, and which processes.

use std::io;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, fchdir, getpid, getppid, kill_process_group, set_child_subreaper,
    test_kill_process,
};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::{Confinement, syscall_filter, syscall_proxy};
use crate::open_folder_without_links;

/// The first Landlock version that can restrict signals. It came with Linux 6.12.
const NEEDED: ABI = ABI::V6;

/// Only listed parts of `/usr`, `/etc` and `/proc` are readable. The rest holds configs, keys and
/// other processes' command lines.
const PROGRAM_ROOTS: [&str; 3] = ["/", "/usr", "/usr/local"];
const PROGRAM_FOLDERS: &str = "bin sbin lib lib32 lib64 libexec share include";
const IN_ETC: &str = "alternatives ld.so.cache ld.so.conf ld.so.conf.d passwd group nsswitch.conf \
    localtime timezone os-release mime.types hosts resolv.conf gai.conf services protocols \
    ssl/certs ssl/openssl.cnf pki/tls/certs pki/tls/openssl.cnf pki/ca-trust ca-certificates \
    crypto-policies terminfo fonts magic locale.alias debian_version lsb-release papersize perl \
    groff texmf";
/// These have a version in their names. Their programs do not start, or complain, without them.
const IN_ETC_BY_PREFIX: [&str; 3] = ["python3", "java", "ImageMagick-"];
/// What programs size their thread pools and heaps by, and data that packages generate.
const ELSEWHERE: &str = "proc/cpuinfo proc/meminfo sys/devices/system/cpu var/lib/texmf \
    var/lib/ghostscript var/cache/fontconfig";
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// What every confined command may read.
pub fn system_paths() -> impl Iterator<Item = PathBuf> {
    let under = |root: &'static str, names: &'static str| {
        names.split(' ').map(move |name| Path::new(root).join(name))
    };
    let programs = PROGRAM_ROOTS.into_iter().flat_map(move |root| under(root, PROGRAM_FOLDERS));
    let versioned = std::fs::read_dir("/etc").into_iter().flatten().flatten().filter(|entry| {
        let name = entry.file_name();
        IN_ETC_BY_PREFIX.iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()))
    });
    let settings = under("/etc", IN_ETC).chain(versioned.map(|entry| entry.path()));
    programs.chain(settings).chain(under("/", ELSEWHERE))
}

fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

fn ruleset() -> Result<RulesetCreated, RulesetError> {
    strict().handle_access(AccessFs::from_all(NEEDED))?.scope(Scope::from_all(NEEDED))?.create()
}

/// Checks that this kernel can confine a command, by confining a temporary thread.
pub fn check_confinement() -> io::Result<()> {
    let trial = std::thread::Builder::new().spawn(|| {
        ruleset().and_then(RulesetCreated::restrict_self).map_err(|_| {
            io::Error::other("this kernel lacks Landlock ABI 6 (Linux 6.12), or has it turned off")
        })?;
        syscall_proxy::check()?;
        syscall_filter::restrict(false)
    })?;
    trial.join().unwrap_or_else(|_| Err(io::Error::other("the trial of confinement crashed")))
}

/// Changes into the project, and permanently gives up access to everything else.
pub(super) fn enter(project: &Path, confinement: &Confinement) -> io::Result<()> {
    let project = open_folder_without_links(project)?;
    fchdir(&project)?;
    let scratch = open_folder_without_links(&confinement.scratch)?;
    let restrict = || {
        let own = AccessFs::from_all(NEEDED) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
        let mut rules = ruleset()?
            .add_rule(PathBeneath::new(&project, own))?
            .add_rule(PathBeneath::new(&scratch, own))?;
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
    drop_capabilities()?;
    syscall_filter::restrict(confinement.network)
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
        set_child_subreaper(Some(getpid()))?;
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
