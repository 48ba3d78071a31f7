//! How a gateway is to be started: its home, config, variables and arguments.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;
use tokio::process::Command;

use crate::unprivileged::{PublicProgram, other_user};
use crate::{Gateway, Provider, binary, free_address, hand_over, isolated};

/// A gateway's `HOME` and working folder.
#[derive(Clone)]
pub enum Home {
    /// Removed once no setup or gateway uses it.
    Temporary(Arc<TempDir>),
    Given(PathBuf),
}

impl Home {
    pub fn path(&self) -> &Path {
        match self {
            Self::Temporary(folder) => folder.path(),
            Self::Given(path) => path,
        }
    }
}

/// A clone has the same home, and so starts a second gateway on the same data.
#[derive(Clone)]
pub struct Setup {
    pub home: Home,
    binary: PathBuf,
    pub(crate) config: String,
    env: Vec<(String, String)>,
    args: Vec<String>,
    listen: String,
    /// What to run in place of `jangate serve`.
    launcher: Vec<String>,
    /// Set if it runs as another user than the tests do: that user, and the binary where they reach it.
    other_user: Option<(u32, Arc<PublicProgram>)>,
}

impl Default for Setup {
    fn default() -> Self {
        Self::new()
    }
}

impl Setup {
    /// The config file's name, in the home.
    pub const CONFIG_FILE: &str = "jangate.toml";

    /// For a test: the binary under test, with one spare child, two threads and a full log.
    pub fn new() -> Self {
        let setup = Self::of(Path::new(binary()));
        setup.set("pool.warm", "1").env("RUST_LOG", "trace").env("TOKIO_WORKER_THREADS", "2")
    }

    /// Any build of jangate, with its own defaults, on a port that the kernel picks.
    pub fn of(binary: &Path) -> Self {
        Self {
            home: Home::Temporary(TempDir::new().unwrap().into()),
            binary: binary.into(),
            config: String::new(),
            env: vec![],
            args: vec![],
            listen: "127.0.0.1:0".into(),
            launcher: vec![],
            other_user: None,
        }
    }

    /// Adds to the end of the config file.
    pub fn config(mut self, toml: &str) -> Self {
        self.config += &format!("{toml}\n");
        self
    }

    /// Sets a config key through its environment variable.
    pub fn set(self, key: &str, value: &str) -> Self {
        self.env(&format!("JANGATE_{}", key.to_uppercase().replace('.', "__")), value)
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(|arg| arg.to_string()));
        self
    }

    pub fn listen(mut self, address: impl ToString) -> Self {
        self.listen = address.to_string();
        self
    }

    /// Listens on a loopback address of its own, whose port stays free while the gateway is down.
    pub fn restartable(self) -> Self {
        self.listen(free_address())
    }

    /// Runs these words in place of `jangate serve`, such as a container runtime that starts it.
    pub fn launcher(self, launcher: Vec<String>) -> Self {
        let listen = self.listen.clone();
        Self { launcher, ..self }.set("server.listen", &listen)
    }

    /// Runs it, and the commands beside it, as a user other than root. That user owns the home;
    /// [`hand_over`] gives them more.
    pub fn unprivileged(mut self) -> Self {
        if let Some(user) = other_user().filter(|_| self.other_user.is_none()) {
            let program = PublicProgram::of(&self.binary);
            self.binary = program.path();
            self.other_user = Some((user, program));
        }
        self
    }

    /// The binary's path, for a [`Self::launcher`].
    pub fn binary(&self) -> &str {
        self.binary.to_str().unwrap()
    }

    /// Any program, as the gateway's user and in its home.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = isolated(program, self.home.path());
        if let Some((user, _)) = self.other_user {
            hand_over(self.home.path());
            command.uid(user).gid(user);
        }
        command
    }

    pub fn without_rates(self) -> Self {
        self.set("limits.frames_per_minute", "0").set("limits.turns_per_minute", "0")
    }

    pub fn with_admin(self) -> Self {
        self.set("server.admin_listen", "127.0.0.1:0")
    }

    /// Makes the scripted provider's model, `p/m`, the default.
    pub fn provider(self, provider: &Provider) -> Self {
        self.config(&provider.table()).set("profiles.default.model", "p/m")
    }

    /// Makes each child a shell script, which gets the gateway's home as `$0`.
    pub fn script(self, script: &str) -> Self {
        let home = self.home.path().to_str().unwrap().to_owned();
        let methods_that_tests_invent =
            "*,marker,flood,big,slow,anything,behind,last,old,new,x/new";
        self.set("profiles.default.methods", methods_that_tests_invent)
            .args(&["--models", "*", "--", "sh", "-c", script, &home])
    }

    /// Writes the config file, and returns the command that starts the gateway.
    pub fn command(&self) -> Command {
        let home = self.home.path();
        std::fs::write(home.join(Self::CONFIG_FILE), &self.config).unwrap();
        let mut command = match self.launcher.first() {
            Some(program) => self.program(program),
            None => self.program(&self.binary),
        };
        match self.launcher.get(1..) {
            Some(args) => command.args(args),
            None => {
                command.args(["serve", "--config", Self::CONFIG_FILE, "--listen", &self.listen])
            }
        };
        command.args(&self.args).envs(self.env.clone());
        command
    }

    /// `jangate` as an operator runs it beside the gateway. A cluster's keys come from its secret,
    /// so the settings of the cluster and its store are passed on.
    pub(crate) fn cli(&self) -> Command {
        let mut command = self.program(&self.binary);
        let is_passed_on =
            |name: &str| name.starts_with("JANGATE_CLUSTER") || name.starts_with("JANGATE_STORE");
        command.envs(self.env.iter().filter(|(name, _)| is_passed_on(name)).cloned());
        command
    }

    /// Returns once the gateway listens.
    pub async fn start(self) -> Gateway {
        Gateway::start(self).await.unwrap_or_else(|log| panic!("the gateway did not start:\n{log}"))
    }
}
