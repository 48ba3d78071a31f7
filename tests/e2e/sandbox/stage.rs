//! Gateways under each mechanism, and ways to question their shells.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::support::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mechanism {
    Bubblewrap,
    Landlock,
}

/// A gateway with built-in tools that does not run as root, and names no `sandbox`.
pub fn unprivileged() -> Setup {
    Setup::with_builtins().unprivileged().without_rates().env("RUST_LOG", "info")
}

impl Mechanism {
    pub fn setup(self) -> Setup {
        unprivileged().profile("sandbox", &format!("{self:?}").to_lowercase())
    }

    /// A gateway under this mechanism, and then its control with none. The flag is true for that.
    pub async fn and_control(self, change: impl Fn(Setup) -> Setup) -> [(Gateway, bool); 2] {
        let control = change(unprivileged().profile("sandbox", "none"));
        let (confined, control) = tokio::join!(change(self.setup()).start(), control.start());
        [(confined, false), (control, true)]
    }
}

pub trait ProfileKeys {
    /// Sets a key of the default profile.
    fn profile(self, key: &str, value: &str) -> Self;
}

impl ProfileKeys for Setup {
    fn profile(self, key: &str, value: &str) -> Self {
        self.set(&format!("profiles.default.{key}"), value)
    }
}

pub trait ShellChecks {
    async fn can(&mut self, command: &str) -> bool;
    async fn folder(&mut self) -> PathBuf;
    /// Starts a command, and returns the first thing that it prints.
    async fn begin(&mut self, command: &str) -> String;
    /// The result of the command that was begun.
    async fn finish(&mut self) -> String;
    /// Each command has to print exactly its text.
    async fn assert_prints(&mut self, commands: &[(&str, &str)]);
}

impl ShellChecks for Workbench {
    async fn can(&mut self, command: &str) -> bool {
        self.shell(&format!("{command} && echo it-$((1 + 1))-worked")).await.contains("it-2-worked")
    }

    async fn folder(&mut self) -> PathBuf {
        self.shell("pwd").await.trim().into()
    }

    async fn begin(&mut self, command: &str) -> String {
        self.start("shell", json!({"command": command})).await;
        let prompt = self.peer.event("permission_request").await;
        self.peer.decide(&prompt, "allow_once").await;
        self.peer.event("tool_output_delta").await["delta"].as_str().unwrap().into()
    }

    async fn finish(&mut self) -> String {
        let frames = self.peer.finish_turn().await;
        events(&frames, "tool_result")[0]["content"].as_str().unwrap().into()
    }

    async fn assert_prints(&mut self, commands: &[(&str, &str)]) {
        for (command, expected) in commands {
            assert_eq!(self.shell(&format!("set -e; {command}")).await, *expected, "{command}");
        }
    }
}

/// A folder for `readable`, with the file `data`. The gateway's user owns both, so only the
/// sandbox keeps a shell from changing them.
pub struct Readable {
    folder: TempDir,
    pub file: PathBuf,
}

impl Readable {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("data");
        fs::write(&file, "shared").unwrap();
        hand_over(&folder);
        hand_over(&file);
        Self { folder, file }
    }

    pub fn folder(&self) -> &str {
        self.folder.path().to_str().unwrap()
    }
}

/// A `sleep` that can be found from outside a sandbox, where it has another process id.
pub struct Sleeper {
    seconds: String,
}

impl Sleeper {
    pub fn new() -> Self {
        Self { seconds: format!("200.{}", fastrand::u64(..)) }
    }

    /// Starts it in a session of its own, deaf to polite signals. Then prints `started`.
    pub fn as_daemon(&self) -> String {
        let daemon = format!("trap \"\" TERM HUP; echo started > $0; exec sleep {}", self.seconds);
        format!("f=$(mktemp -u); mkfifo $f; (setsid sh -c '{daemon}' $f >/dev/null 2>&1 &); cat $f")
    }

    pub fn pid(&self) -> Option<i32> {
        let wanted = format!("sleep\0{}\0", self.seconds);
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let mut pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.find(|pid| {
            fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it == wanted.as_bytes())
        })
    }

    pub async fn running(&self) -> i32 {
        eventually("the daemon's start", || self.pid().is_some()).await;
        self.pid().unwrap()
    }
}
