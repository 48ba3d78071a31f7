//! A seccomp filter that refuses the system calls which neither Landlock nor namespaces cover.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use seccompiler::SeccompCmpOp::{Eq, Ge, Lt, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, apply_filter, sock_filter,
};

use super::{JobKind, Mechanism, Network};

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

/// A filter cannot read `clone3`'s flags, and no poll sees what the other two hold. Told that they do
/// not exist, programs fall back to `clone` and to files.
const ABSENT: [i64; 3] = [libc::SYS_clone3, libc::SYS_memfd_create, libc::SYS_memfd_secret];

/// Their first argument is a process, where 0 is the caller.
const ONLY_ON_SELF: [i64; 5] = [
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
];

const IOPRIO_WHO_PROCESS: u64 = 1;
pub(super) const SOCKET_TYPE_MASK: u64 = 0xf;
/// Calls from this number up are refused, and programs fall back to older calls. That covers
/// `setxattrat` and `file_setattr`, which would bypass the syscall proxy, x86-64's x32 table, and
/// whatever later kernels add.
const FIRST_UNKNOWN_CALL: u32 = 463;
const F_SET_RW_HINT: i32 = 1036;

const SOCKET_IOCTLS: Range<u64> = 0x8900..0x8a00;
/// Only bubblewrap has terminals, and those are the sandbox's own.
const TERMINAL_IOCTLS: Range<u64> = 0x5400..0x5500;
const MORE_TERMINAL_IOCTLS: [u32; 6] = [
    libc::TIOCGPTN as u32,
    libc::TIOCSPTLCK as u32,
    libc::TCGETS2 as u32,
    libc::TCSETS2 as u32,
    libc::TCSETSW2 as u32,
    libc::TCSETSF2 as u32,
];
const FS_IOC_FIEMAP: u32 = 0xc020_660b;
const FS_IOC_FSGETXATTR: u32 = 0x801c_581f;
const HARMLESS_IOCTLS: [u32; 11] = [
    libc::FIONREAD as u32,
    libc::FIONBIO as u32,
    libc::FIOASYNC as u32,
    libc::FIOCLEX as u32,
    libc::FIONCLEX as u32,
    libc::TIOCOUTQ as u32,
    libc::FICLONE as u32,
    libc::FICLONERANGE as u32,
    libc::FS_IOC_GETFLAGS as u32,
    FS_IOC_FIEMAP,
    FS_IOC_FSGETXATTR,
];

/// A call matches if any of its rules holds, or if it has none.
pub(super) type Rules = BTreeMap<i64, Vec<SeccompRule>>;

pub(super) fn rule(all_of: &[(u8, SeccompCmpOp, u64)]) -> Result<SeccompRule, BackendError> {
    let condition = |(argument, test, value): &(u8, SeccompCmpOp, u64)| {
        SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, test.clone(), *value)
    };
    SeccompRule::new(all_of.iter().map(condition).collect::<Result<_, _>>()?)
}

/// Under Landlock, the job sees every process of the machine.
fn on_other_processes() -> Result<Rules, BackendError> {
    let mut calls = Rules::new();
    for call in ONLY_ON_SELF {
        calls.insert(call, vec![rule(&[(0, Ne, 0)])?]);
    }
    for (call, process) in [(libc::SYS_setpriority, 0), (libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS)]
    {
        calls.insert(call, vec![rule(&[(0, Ne, process)])?, rule(&[(1, Ne, 0)])?]);
    }
    Ok(calls)
}

fn on_sockets(
    mechanism: &Mechanism,
    network: &Network,
    kind: JobKind,
) -> Result<Rules, BackendError> {
    let only = |families: &[i32]| {
        Ok(vec![rule(&Vec::from_iter(families.iter().map(|it| (0, Ne, *it as u64))))?])
    };
    let mut calls = Rules::new();
    let sockets = match (mechanism, network) {
        // An agent reaches its bridge's tools by a Unix socket.
        (_, Network::Host) if kind != JobKind::Agent => only(&[libc::AF_INET, libc::AF_INET6])?,
        // A network namespace confines these families, but not every other, such as vsock.
        (Mechanism::Bubblewrap(_), _) => {
            let confined = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
            return Ok([
                (libc::SYS_socket, only(&confined)?),
                (libc::SYS_socketpair, only(&[libc::AF_UNIX])?),
            ]
            .into());
        }
        (Mechanism::Landlock, Network::Closed | Network::Host) => Vec::new(),
        (Mechanism::Landlock, Network::Gateway(_)) => {
            // Landlock judges neither a listener that was never bound, nor a send that connects.
            calls.insert(libc::SYS_listen, Vec::new());
            let connects = libc::MSG_FASTOPEN as u64;
            for (call, flags) in
                [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)]
            {
                calls.insert(call, vec![rule(&[(flags, MaskedEq(connects), connects)])?]);
            }
            only(&[libc::AF_INET])?
        }
    };
    calls.insert(libc::SYS_socket, sockets);
    // Half of a datagram pair can be pointed at any other socket. Unix takes "raw" as datagram.
    let of_type = |kind| rule(&[(1, MaskedEq(SOCKET_TYPE_MASK), kind as u64)]);
    let pairs = vec![of_type(libc::SOCK_DGRAM)?, of_type(libc::SOCK_RAW)?];
    calls.insert(libc::SYS_socketpair, [only(&[libc::AF_UNIX])?, pairs].concat());
    Ok(calls)
}

fn refused(mechanism: &Mechanism, network: &Network, kind: JobKind) -> Result<Rules, BackendError> {
    let mut calls: Rules = NEVER.iter().map(|call| (*call, Vec::new())).collect();
    if *mechanism == Mechanism::Landlock {
        calls.extend(on_other_processes()?);
    }
    calls.extend(on_sockets(mechanism, network, kind)?);
    let new_user = libc::CLONE_NEWUSER as u64;
    calls.insert(libc::SYS_clone, vec![rule(&[(0, MaskedEq(new_user), new_user)])?]);
    // These would let a command block, watch or mark a file that it may only read.
    let commands = [libc::F_SETLEASE, libc::F_NOTIFY, F_SET_RW_HINT];
    let commands = commands.map(|command| rule(&[(1, Eq, command as u64)]));
    calls.insert(libc::SYS_fcntl, commands.into_iter().collect::<Result<_, _>>()?);
    // If the syscall proxy died, the command could let its held calls through with its own listener.
    let listens = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    calls.insert(libc::SYS_seccomp, vec![rule(&[(1, MaskedEq(listens), listens)])?]);
    Ok(calls)
}

/// A file that is open only for reading takes ioctls that change it, as `chattr`'s do, and each
/// file system adds its own. So all are refused but sockets' and a few harmless ones.
fn unknown_ioctls(mechanism: &Mechanism) -> Result<Rules, BackendError> {
    let (ranges, more): (&[_], &[_]) = match mechanism {
        Mechanism::Bubblewrap(_) => (&[TERMINAL_IOCTLS, SOCKET_IOCTLS], &MORE_TERMINAL_IOCTLS),
        Mechanism::Landlock => (&[SOCKET_IOCTLS], &[]),
    };
    let harmless = HARMLESS_IOCTLS.iter().chain(more).map(|request| (1, Ne, u64::from(*request)));
    // One rule for each gap between the allowed ranges.
    let starts = [0].into_iter().chain(ranges.iter().map(|it| it.end));
    let ends = ranges.iter().map(|it| Some((1, Lt, it.start))).chain([None]);
    let gaps = starts.zip(ends).map(|(start, end)| {
        rule(&Vec::from_iter([(1, Ge, start)].into_iter().chain(end).chain(harmless.clone())))
    });
    Ok([(libc::SYS_ioctl, gaps.collect::<Result<_, _>>()?)].into())
}

/// seccompiler cannot compare a call's number, so these four steps are written out.
fn refusal_of_unknown_calls() -> BpfProgram {
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, FIRST_UNKNOWN_CALL, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ]
}

/// A filter that does `action` for these calls, and allows the rest.
pub(super) fn compile(calls: Rules, action: SeccompAction) -> Result<BpfProgram, BackendError> {
    let arch = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(calls, SeccompAction::Allow, action, arch)?.try_into()
}

/// Restricts this thread and all that it starts.
pub(super) fn restrict(mechanism: &Mechanism, network: &Network, kind: JobKind) -> io::Result<()> {
    let refuse =
        |calls, errno: i32| apply_filter(&compile(calls, SeccompAction::Errno(errno as u32))?);
    let install = || {
        refuse(refused(mechanism, network, kind)?, libc::EPERM)?;
        refuse(unknown_ioctls(mechanism)?, libc::ENOTTY)?;
        refuse(ABSENT.map(|call| (call, Vec::new())).into(), libc::ENOSYS)?;
        // It could take the whole disk between two polls. libc then writes the blocks itself.
        refuse([(libc::SYS_fallocate, Vec::new())].into(), libc::EOPNOTSUPP)?;
        apply_filter(&refusal_of_unknown_calls())
    };
    install().map_err(|error| io::Error::other(format!("seccomp cannot be used: {error}")))
}

/// Refuses to make any file, folder or link. A filter cannot see whether a file exists, so `> /dev/null` fails too.
pub(super) fn refuse_new_entries() -> io::Result<()> {
    let install = || {
        let creates =
            |flags| rule(&[(flags, MaskedEq(libc::O_CREAT as u64), libc::O_CREAT as u64)]);
        let mut calls = Rules::from([(libc::SYS_openat, vec![creates(2)?])]);
        let always = [libc::SYS_mkdirat, libc::SYS_mknodat, libc::SYS_symlinkat, libc::SYS_linkat];
        calls.extend(always.map(|call| (call, Vec::new())));
        #[cfg(target_arch = "x86_64")]
        {
            use libc::{SYS_creat, SYS_link, SYS_mkdir, SYS_mknod, SYS_symlink};
            let older = [SYS_creat, SYS_link, SYS_mkdir, SYS_mknod, SYS_symlink];
            calls.extend(older.map(|call| (call, Vec::new())));
            calls.insert(libc::SYS_open, vec![creates(1)?]);
        }
        apply_filter(&compile(calls, SeccompAction::Errno(libc::EDQUOT as u32))?)?;
        let unreadable = [(libc::SYS_openat2, Vec::new())].into();
        apply_filter(&compile(unreadable, SeccompAction::Errno(libc::ENOSYS as u32))?)
    };
    install().map_err(io::Error::other)
}
