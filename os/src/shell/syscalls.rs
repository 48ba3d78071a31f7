//! seccomp: what Landlock does not cover.

use std::collections::BTreeMap;
use std::io;

use seccompiler::SeccompCmpOp::{MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

/// Ways to share state with other processes of the same user, to watch them, to use up what the
/// kernel counts per user, or to get around this filter.
const NEVER: &[i64] = &[
    libc::SYS_io_uring_setup,
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_keyctl,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_syslog,
    libc::SYS_inotify_add_watch,
    libc::SYS_fanotify_init,
    libc::SYS_unshare,
    libc::SYS_setns,
];

/// Their first argument is a process, where 0 is the caller.
const ONLY_ON_SELF: [i64; 5] = [
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
];

const IOPRIO_WHO_PROCESS: u64 = 1;
const SOCKET_TYPE_MASK: u64 = 0xf;
/// On x86-64, this bit selects a second table of the same calls.
const X32: i64 = 0x4000_0000;

/// A call is refused if any of its rules holds, or if it has none.
type Refused = BTreeMap<i64, Vec<SeccompRule>>;

fn rule(all_of: &[(u8, SeccompCmpOp, u64)]) -> Result<SeccompRule, BackendError> {
    let condition = |(argument, test, value): &(u8, SeccompCmpOp, u64)| {
        SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, test.clone(), *value)
    };
    SeccompRule::new(all_of.iter().map(condition).collect::<Result<_, _>>()?)
}

fn refused(network: bool) -> Result<Refused, BackendError> {
    let mut calls: Refused = NEVER.iter().map(|call| (*call, Vec::new())).collect();
    for call in ONLY_ON_SELF {
        calls.insert(call, vec![rule(&[(0, Ne, 0)])?]);
    }
    for (call, process) in [(libc::SYS_setpriority, 0), (libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS)]
    {
        calls.insert(call, vec![rule(&[(0, Ne, process)])?, rule(&[(1, Ne, 0)])?]);
    }
    let not_internet = rule(&[(0, Ne, libc::AF_INET as u64), (0, Ne, libc::AF_INET6 as u64)])?;
    calls.insert(libc::SYS_socket, if network { vec![not_internet] } else { Vec::new() });
    // Half of a datagram pair can be pointed at any other socket. Unix takes "raw" as datagram.
    let of_type = |kind| rule(&[(1, MaskedEq(SOCKET_TYPE_MASK), kind as u64)]);
    let not_unix = rule(&[(0, Ne, libc::AF_UNIX as u64)])?;
    calls.insert(
        libc::SYS_socketpair,
        vec![not_unix, of_type(libc::SOCK_DGRAM)?, of_type(libc::SOCK_RAW)?],
    );
    let new_user = libc::CLONE_NEWUSER as u64;
    calls.insert(libc::SYS_clone, vec![rule(&[(0, MaskedEq(new_user), new_user)])?]);
    Ok(calls)
}

fn refuse(mut calls: Refused, errno: i32) -> Result<(), seccompiler::Error> {
    if cfg!(target_arch = "x86_64") {
        calls.extend(calls.clone().into_iter().map(|(call, rules)| (call | X32, rules)));
    }
    let (arch, refusal) = (std::env::consts::ARCH.try_into()?, SeccompAction::Errno(errno as u32));
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, refusal, arch)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}

/// Restricts this thread and all that it starts.
pub(super) fn restrict(network: bool) -> io::Result<()> {
    let install = || {
        refuse(refused(network)?, libc::EPERM)?;
        // A filter cannot read this call's flags. On ENOSYS, libc falls back to `clone`.
        refuse([(libc::SYS_clone3, Vec::new())].into(), libc::ENOSYS)
    };
    install().map_err(|error| io::Error::other(format!("seccomp cannot be used: {error}")))
}
