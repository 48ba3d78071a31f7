//! The command line that starts a job's entry in namespaces of its own.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;

use super::entry::inherited;
use super::mounts::{self, HOST_NAME, Mount, USER_ID};
use super::{Confinement, Network, SANDBOX_ARG};
use crate::paths::path_of_descriptor;
use crate::spawner::own_binary;

/// `--disable-userns` is missing because containers mount `/proc/sys` read-only, and seccomp does
/// its job. The entry is process 1, since bubblewrap's own would be outside that filter.
const ALWAYS: &str = "--unshare-all --unshare-user --cap-drop ALL --die-with-parent --new-session \
                      --as-pid-1 --chdir /";

/// Also returns the descriptors that must stay open until it is spawned.
pub(super) fn command(
    bwrap: &Path,
    confinement: &Confinement,
    writable: &[&Path],
) -> io::Result<(Command, Vec<OwnedFd>)> {
    let (mut command, mut open) = (Command::new(bwrap), Vec::new());
    command.args(ALWAYS.split(' '));
    command.args(["--uid", USER_ID, "--gid", USER_ID, "--hostname", HOST_NAME]);
    command.args(matches!(confinement.network, Network::Host).then_some("--share-net"));
    let memory = confinement.limits.memory.to_string();
    for (path, mount) in mounts::plan(confinement, writable) {
        match mount {
            Mount::Processes => command.arg("--proc"),
            Mount::Devices => command.arg("--dev"),
            Mount::Memory => command.args(["--size", &memory, "--tmpfs"]),
            Mount::Readable => command.arg("--ro-bind").arg(&path),
            Mount::Writable => command.arg("--bind").arg(&path),
            Mount::Link(target) => command.arg("--symlink").arg(target),
            Mount::Text(text) => {
                let (reader, mut writer) = io::pipe()?;
                // A pipe that is too small for the text must fail, and not wait.
                rustix::io::ioctl_fionbio(&writer, true)?;
                writer.write_all(text.as_bytes())?;
                command.args(["--perms", "0444", "--file", &inherited(&reader)?]);
                open.push(reader.into());
                &mut command
            }
        }
        .arg(path);
    }
    // This binary is not among the mounts, and an upgrade may have replaced its file.
    let binary = OwnedFd::from(File::open(own_binary()?)?);
    command.args(["--remount-ro", "/dev", "--remount-ro", "/", &path_of_descriptor(&binary)]);
    command.args([SANDBOX_ARG, &inherited(&binary)?]);
    open.push(binary);
    Ok((command, open))
}
