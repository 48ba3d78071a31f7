"""A throwaway copy of this machine, with no network but loopback.

An example can so use the paths, ports and host names that it prints, and what it installs, writes
or leaves running ends with it.
"""

import os
import subprocess
import sys
from pathlib import Path

from blocks import ROOT

UNSHARE = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"]
HOME = Path("/home/reader")
CERTIFICATE, KEY, AUTHORITY = HOME / "tls.pem", HOME / "tls.key", HOME / "authority.pem"
VENDORS_ADDRESS = "127.0.0.2"
VENDORS = ["api.openai.com", "api.anthropic.com"]
DATABASES = ["db.example.com", "postgres", "jangate-postgres"]
OWN_HOSTS = ["localhost", "agent.example.com", "mcp.example.com", "gateway", *DATABASES]
STAND_INS = ["cargo", "docker", "jan", "jangate-bench", "kubectl"]


def run(*command: str | Path) -> str:
    """What the command prints. It has to succeed."""
    done = subprocess.run(
        command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False
    )
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(text)
    return path


def link(path: Path, target: Path) -> None:
    if path.resolve() != target:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(target)


def enter(scratch: Path) -> None:
    """For the first process under UNSHARE. It goes on in the checkout, as the reader."""
    assert os.getpid() == 1, "this would change the real machine"
    binary = Path(os.environ["JANGATE_BIN"])
    npm_cache = Path(os.environ.get("npm_config_cache", Path.home() / ".npm"))
    programs = [Path(folder) for folder in os.get_exec_path()]
    copy_root(
        scratch, [ROOT, binary, npm_cache, Path(sys.prefix), Path(sys.base_prefix), *programs]
    )
    os.chdir(ROOT)
    run("ip", "link", "set", "lo", "up")
    name_hosts()

    real_path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    rust = {
        name: os.environ.get(name, str(Path.home() / folder))
        for name, folder in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")]
    }
    os.environ.clear()
    os.environ.update(
        rust,
        HOME=str(HOME),
        LANG="C.UTF-8",
        PATH=f"{HOME}/bin:{real_path}",
        MANUAL_REAL_PATH=real_path,
        MANUAL_BUILD=str(binary.parent),
        SSL_CERT_FILE=str(AUTHORITY),
        NODE_EXTRA_CA_CERTS=str(AUTHORITY),
        # Installers work from what is already on the machine. To pip, 0 means no isolation.
        npm_config_offline="true",
        npm_config_cache=str(npm_cache),
        PIP_NO_INDEX="1",
        PIP_FIND_LINKS=f"{sys.prefix}/wheels",
        PIP_NO_BUILD_ISOLATION="0",
    )
    for folder in [HOME / "bin", ROOT / "target/debug", ROOT / "target/release"]:
        link(folder / "jangate", binary)
        link(folder / "jangate-harness", binary.with_name("jangate-harness"))
    for name in STAND_INS:
        script = f'#!/bin/sh\nexec {sys.executable} {ROOT}/tests/manual/stand_ins.py {name} "$@"\n'
        write(HOME / "bin" / name, script).chmod(0o755)
    link(ROOT / "target/release/jangate-bench", HOME / "bin/jangate-bench")


def copy_root(scratch: Path, needed: list[Path]) -> None:
    """Lays memory over each file system that holds something needed, and moves in."""
    run("mount", "-t", "tmpfs", "scratch", scratch)
    root = scratch / "root"
    mounts = {next(filter(os.path.ismount, [it, *it.parents])) for it in map(Path.resolve, needed)}
    for number, mount in enumerate(sorted({Path("/"), *mounts})):
        upper, work = scratch / f"upper{number}", scratch / f"work{number}"
        inside = root / mount.relative_to("/")
        for folder in [upper, work, inside]:
            folder.mkdir(parents=True, exist_ok=True)
        layers = f"lowerdir={mount},upperdir={upper},workdir={work}"
        run("mount", "-t", "overlay", "-o", layers, "copy", inside)
    run("mount", "--rbind", "/dev", root / "dev")
    run("mount", "-t", "tmpfs", "memory", root / "dev/shm")
    run("mount", "-t", "proc", "proc", root / "proc")
    # Under a plain chroot the kernel refuses user namespaces, which bubblewrap needs.
    os.chdir(root)
    run("mount", "--no-mtab", "--move", ".", "/")
    os.chroot(".")


def name_hosts() -> None:
    """The manual's host names lead to loopback, under a certificate that the reader trusts."""
    hosts = f"127.0.0.1 {' '.join(OWN_HOSTS)}\n{VENDORS_ADDRESS} {' '.join(VENDORS)}\n"
    write(Path("/etc/hosts"), hosts)
    write(Path("/etc/resolv.conf"), "")
    HOME.mkdir(parents=True, exist_ok=True)
    new = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "group:P-256"]
    signer = HOME / "authority.key"
    run(*new, "-subj", "/CN=authority", "-keyout", signer, "-out", AUTHORITY)
    names = ",".join(f"DNS:{name}" for name in OWN_HOSTS + VENDORS)
    leaf = ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"]
    signed = ["-CA", str(AUTHORITY), "-CAkey", str(signer)]
    run(*new, "-subj", "/CN=server", *leaf, *signed, "-keyout", KEY, "-out", CERTIFICATE)
