//! The parts of the system that a confined job may read.

use std::path::{Path, PathBuf};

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

/// What every confined job may read.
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
