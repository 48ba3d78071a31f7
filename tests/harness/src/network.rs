//! A network namespace that has only loopback, so that nothing in it can reach a real host.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::NamedTempFile;

/// Set for the program that runs inside.
const IS_INSIDE: &str = "JANGATE_TEST_IN_NETWORK";

/// Its arguments are the hosts file, the addresses, and then the program with its own.
const PREPARE: &str = r#"
    path=$PATH PATH=$PATH:/usr/sbin:/sbin
    ip link set lo up
    mount --bind "$1" /etc/hosts
    for address in $2; do
        case $address in *:*) flags=nodad ;; *) flags= ;; esac
        ip address add "$address" dev lo $flags
    done
    echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
    PATH=$path
    shift 2
    exec setpriv --inh-caps=-all --ambient-caps=-all "$@"
"#;

/// Inside, any user may listen on any port. It needs `unshare`, `setpriv` and `ip`, and either root
/// or the right to make a user namespace.
pub struct PrivateNetwork {
    addresses: Vec<String>,
    hosts: NamedTempFile,
}

impl Default for PrivateNetwork {
    fn default() -> Self {
        Self::new()
    }
}

impl PrivateNetwork {
    pub fn new() -> Self {
        let hosts = NamedTempFile::new().unwrap();
        fs::set_permissions(&hosts, Permissions::from_mode(0o644)).unwrap();
        Self { addresses: vec![], hosts }.host("127.0.0.1", "localhost")
    }

    /// Adds an IPv4 or IPv6 address to loopback.
    pub fn address(mut self, address: &str) -> Self {
        self.addresses.push(address.into());
        self
    }

    /// Adds a line to its `/etc/hosts`. `names` are separated by spaces.
    pub fn host(mut self, address: &str, names: &str) -> Self {
        writeln!(self.hosts, "{address} {names}").unwrap();
        self
    }

    /// Whether this process was started in one.
    pub fn is_inside() -> bool {
        env::var_os(IS_INSIDE).is_some()
    }

    /// A program that runs in a fresh one, as this process's user. Keep `self` until it has ended.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("unshare");
        if !rustix::process::geteuid().is_root() {
            command.args(["--map-current-user", "--keep-caps"]);
        }
        command.args(["--net", "--mount", "sh", "-ec", PREPARE, "sh"]);
        command.arg(self.hosts.path()).arg(self.addresses.join(" ")).arg(program);
        command.env(IS_INSIDE, "1");
        command
    }

    /// Moves the calling test into a fresh one, with all that it starts:
    /// `if !PrivateNetwork::new().enter() { return; }`.
    ///
    /// The test runs again in a second process, where this is true. In the first it is false, once
    /// the test has passed there.
    #[must_use]
    pub fn enter(self) -> bool {
        if Self::is_inside() {
            return true;
        }
        let test = std::thread::current().name().unwrap().to_owned();
        let mut command = self.command(env::current_exe().unwrap());
        command.args(["--exact", "--include-ignored", &test]).env("JANGATE_BIN", crate::binary());
        let output = command.output().expect("cannot run unshare");
        let printed = [output.stdout, output.stderr].concat();
        let printed = String::from_utf8_lossy(&printed);
        assert!(printed.contains("test result: ok. 1 passed"), "{printed}");
        false
    }
}
