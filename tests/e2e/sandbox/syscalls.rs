//! System calls by number, and machines that refuse some.
//!
//! Each test has a thread of its own, whose seccomp filter passes to the processes that it starts.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

pub const IS_X86: bool = cfg!(target_arch = "x86_64");

const fn number(on_x86: i64, elsewhere: i64) -> i64 {
    if IS_X86 { on_x86 } else { elsewhere }
}

/// `lsetxattr`, `fsetxattr` and so on to `fremovexattr` follow it, three of each kind.
pub const SETXATTR: i64 = number(188, 5);
pub const UNSHARE: i64 = number(272, 97);
pub const MEMFD_CREATE: i64 = number(319, 279);
pub const FALLOCATE: i64 = number(285, 47);
pub const INOTIFY_INIT1: i64 = number(294, 26);
pub const INOTIFY_ADD_WATCH: i64 = number(254, 27);
pub const IO_URING_SETUP: i64 = 425;
pub const CLONE_NEWUSER: u64 = 0x1000_0000;
const CLONE: i64 = number(56, 220);
const MOUNT: i64 = number(165, 40);
const PIDFD_GETFD: i64 = 438;
const LANDLOCK_CREATE_RULESET: i64 = 444;
const EPERM: u32 = 1;
const ENOSYS: u32 = 38;

fn refuse(calls: BTreeMap<i64, Vec<SeccompRule>>, errno: u32) {
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, SeccompAction::Errno(errno), arch);
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

/// From here on, the test lacks what a default container does, namespaces above all.
pub fn as_in_a_default_container() {
    let has_flag = SeccompCmpOp::MaskedEq(CLONE_NEWUSER);
    let new_user = SeccompCondition::new(0, SeccompCmpArgLen::Dword, has_flag, CLONE_NEWUSER);
    let mut calls = BTreeMap::from([UNSHARE, MOUNT, PIDFD_GETFD].map(|call| (call, vec![])));
    calls.insert(CLONE, vec![SeccompRule::new(vec![new_user.unwrap()]).unwrap()]);
    refuse(calls, EPERM);
}

pub fn as_if_the_kernel_had_no_landlock() {
    refuse([(LANDLOCK_CREATE_RULESET, vec![])].into(), ENOSYS);
}
