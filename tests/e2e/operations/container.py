"""Sets up a container as an engine does, and becomes its process 1.

Run it as root under `unshare --mount --pid --fork`, with Debian's python3-seccomp. The container has a
read-only root, no capabilities, no way to gain any, and the host's network. It has no cgroup, and
no AppArmor profile.
"""

import argparse
import ctypes
import errno
import json
import os
import platform
import subprocess
from pathlib import Path
from typing import Any

import seccomp

# What engines cover in /proc, unless they are given `systempaths=unconfined`.
HIDDEN = ["acpi", "asound", "kcore", "keys", "latency_stats", "sched_debug", "scsi", "timer_list"]
READ_ONLY = ["bus", "fs", "irq", "sys", "sysrq-trigger"]

# Podman's default profile, which comes with buildah.
DEFAULT_PROFILE = Path("/usr/share/containers/seccomp.json")
CLONE_NEWUSER = 0x1000_0000
# Docker's and containerd's defaults also refuse these.
NO_NAMESPACES = {
    "defaultAction": "SCMP_ACT_ALLOW",
    "syscalls": [
        {"action": "SCMP_ACT_ERRNO", "names": ["unshare", "mount", "umount2", "pivot_root"]},
        {"action": "SCMP_ACT_ERRNO", "names": ["clone3"], "errnoRet": errno.ENOSYS},
        {
            "action": "SCMP_ACT_ERRNO",
            "names": ["clone"],
            "args": [
                {
                    "index": 0,
                    "op": "SCMP_CMP_MASKED_EQ",
                    "value": CLONE_NEWUSER,
                    "valueTwo": CLONE_NEWUSER,
                }
            ],
        },
    ],
}

LIBC = ctypes.CDLL(None)
MNT_DETACH = 2
PR_CAPBSET_DROP = 24


def mount(*args: str | Path) -> None:
    subprocess.run(["mount", *args], check=True)


def bind_read_only(source: Path, target: Path) -> None:
    mount("--bind", "-o", "ro", source, target)


def cover(proc: Path) -> None:
    for path in (proc / name for name in HIDDEN):
        if path.is_dir():
            mount("-t", "tmpfs", "-o", "ro", "tmpfs", path)
        elif path.exists():
            bind_read_only(Path("/dev/null"), path)
    for path in (proc / name for name in READ_ONLY):
        if path.exists():
            bind_read_only(path, path)


def enter(root: Path, volume: str, is_covered: bool) -> None:
    source, target = volume.split(":")
    bind_read_only(root, root)
    mount("--bind", source, f"{root}{target}")
    mount("--rbind", "/dev", root / "dev")
    mount("-t", "proc", "proc", root / "proc")
    if (root / "sys").exists():
        mount("-t", "sysfs", "-o", "ro", "sysfs", root / "sys")
    if is_covered:
        cover(root / "proc")
    # The kernel gives no user namespace to a process in a chroot.
    os.chdir(root)
    subprocess.run(["/usr/sbin/pivot_root", ".", "."], check=True)
    assert LIBC.umount2(b".", MNT_DETACH) == 0
    os.chdir("/")


def become(user: str) -> None:
    uid, gid = map(int, user.split(":"))
    for capability in range(int(Path("/proc/sys/kernel/cap_last_cap").read_text()) + 1):
        assert LIBC.prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)


def action(name: str, error: int) -> Any:
    return {"SCMP_ACT_ALLOW": seccomp.ALLOW, "SCMP_ACT_ERRNO": seccomp.ERRNO(error)}[name]


def condition(arg: Any) -> Any:
    operator = getattr(seccomp, arg["op"].removeprefix("SCMP_CMP_"))
    return seccomp.Arg(arg["index"], operator, arg["value"], arg.get("valueTwo", 0))


def applies(rule: Any) -> bool:
    needs = rule.get("includes", {})
    machine = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    return not needs.get("caps") and machine in needs.get("arches", [machine])


def compile_profile(profile: Any) -> Any:
    default = action(profile["defaultAction"], profile.get("defaultErrnoRet", errno.EPERM))
    compiled = seccomp.SyscallFilter(default)
    for rule in filter(applies, profile["syscalls"]):
        verdict = action(rule["action"], rule.get("errnoRet", errno.EPERM))
        for name in rule["names"]:
            # Engines skip an unknown name. In a list of refusals that would hide a misspelling.
            is_known = seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) != -1
            if is_known or default == seccomp.ALLOW:
                compiled.add_rule(verdict, name, *map(condition, rule.get("args") or []))
    return compiled


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for option in ["--root", "--user", "--volume"]:
        parser.add_argument(option, required=True)
    parser.add_argument("--seccomp", type=Path)
    parser.add_argument("--systempaths", choices=["unconfined"])
    parser.add_argument("command", nargs=argparse.REMAINDER)
    given = parser.parse_args()

    profile = json.loads((given.seccomp or DEFAULT_PROFILE).read_text())
    filters = [*map(compile_profile, [profile] if given.seccomp else [profile, NO_NAMESPACES])]
    enter(Path(given.root), given.volume, is_covered=not given.systempaths)
    become(given.user)
    # Loading one also sets no_new_privs.
    for compiled in filters:
        compiled.load()
    # `os.execvp` imports a module, and the host's are out of reach by now.
    program = next(
        path
        for folder in os.environ["PATH"].split(":")
        if os.path.exists(path := f"{folder}/{given.command[0]}")
    )
    os.execv(program, given.command)


if __name__ == "__main__":
    main()
