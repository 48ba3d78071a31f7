//! An agent on its own pipes, set up by its preset to ask the provider directly.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use jangate_harness::{PrivateNetwork, Setup, hand_over, in_repository};
use serde_json::{Value, json};

use super::{Agent, search_path};
use crate::peer::{Peer, request};
use crate::process::{children, wait_until};
use crate::provider::Provider;

/// Its processes end with the first one, and it may write only in its home and `/tmp`.
const BUBBLEWRAP: &str =
    "--unshare-pid --die-with-parent --ro-bind / / --dev /dev --proc /proc --bind /tmp /tmp";

pub(super) struct Bare {
    peer: Peer,
    setup: Setup,
}

fn pairs(table: &Value) -> impl Iterator<Item = (&str, &str)> {
    let entries = table.as_object().into_iter().flatten();
    entries.filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)))
}

impl Bare {
    /// `setup` gives it a home and a user.
    pub(super) fn start(setup: Setup, name: &str, provider: &Provider) -> Result<Self> {
        ensure!(PrivateNetwork::is_inside(), "an agent must not reach the internet");
        let preset = fs::read_to_string(in_repository(&format!("config/presets/{name}.toml")))?;
        let preset: Value = toml::from_str(&preset)?;
        let (home, url) = (setup.home.path(), format!("http://{}", provider.address()));
        let config = home.join("config");
        let values = json!({
            "model": "m", "base_url": url, "root_url": url, "api_key": "none", "config": config,
            "context_window": "128000", "max_tokens": "16384",
        });
        let filled = |text: &str| {
            let values = pairs(&values).chain(pairs(&preset["apis"]["openai"]));
            values
                .fold(text.to_owned(), |text, (name, it)| text.replace(&format!("${{{name}}}"), it))
        };
        for (path, text) in pairs(&preset["config_files"]) {
            // Codex reads `~/.codex` as it does `/etc/codex`.
            let own = path.strip_prefix("/etc/").map(|it| home.join(format!(".{it}")));
            let file = own.clone().unwrap_or_else(|| config.join(path));
            fs::create_dir_all(file.parent().context("no folder")?)?;
            fs::write(&file, filled(text))?;
            own.as_deref().and_then(Path::parent).into_iter().for_each(hand_over);
        }
        fs::create_dir_all(&config)?;
        fs::create_dir(home.join("project"))?;
        hand_over(home.join("project"));

        let mut command = setup.program("bwrap").into_std();
        command.args(BUBBLEWRAP.split(' ')).arg("--bind").args([home, home]);
        command.arg("--ro-bind").args([&config, &config]);
        let words = preset["command"].as_array().into_iter().flatten();
        command.args(words.filter_map(Value::as_str).map(filled)).stderr(Stdio::null());
        command.envs(pairs(&preset["env"]).map(|(name, it)| (name, filled(it))));
        command.env("PATH", search_path()?).env("SHELL", "/bin/bash").env("LANG", "C.UTF-8");
        let mut bare = Self { peer: Peer::spawn(&mut command)?, setup };
        let capabilities = json!({"session": {"notices": {}}});
        bare.call("initialize", json!({"protocolVersion": 1, "clientCapabilities": capabilities}))?;
        Ok(bare)
    }

    /// The result, and whether any text came before it.
    fn call(&mut self, method: &str, params: Value) -> Result<(Value, bool)> {
        self.peer.send(&request(method, params))?;
        let mut has_text = false;
        loop {
            let mut frame = self.peer.receive_json()?;
            match (frame.get("method"), frame.get("id")) {
                (None, _) => {
                    ensure!(frame.get("result").is_some(), "{method} failed: {frame}");
                    return Ok((frame["result"].take(), has_text));
                }
                (Some(_), Some(id)) => {
                    let error = json!({"code": -32601, "message": "no such method"});
                    self.peer.send(&json!({"jsonrpc": "2.0", "id": id, "error": error}))?;
                }
                (Some(_), None) => {
                    let update = &frame["params"]["update"];
                    has_text |= update["sessionUpdate"] == "agent_message_chunk"
                        && update["content"]["text"] != "";
                }
            }
        }
    }

    pub(super) fn stop(self) -> Result<()> {
        let inside = children(self.peer.child_id()?);
        drop(self);
        let is_running = |pid: &u32| jangate_harness::process::is_running(*pid as i32);
        wait_until("the bare agent's end", || Ok(!inside.iter().any(is_running)))
    }
}

impl Agent for Bare {
    fn open_session(&mut self) -> Result<Value> {
        let options = json!({"cwd": self.setup.home.path().join("project"), "mcpServers": []});
        Ok(self.call("session/new", options)?.0["sessionId"].take())
    }

    fn take_turn(&mut self, session: &Value) -> Result<()> {
        let prompt = json!({"sessionId": session, "prompt": [{"type": "text", "text": "hello"}]});
        let (result, has_text) = self.call("session/prompt", prompt)?;
        ensure!(result["stopReason"] == "end_turn" && has_text, "a turn failed: {result}");
        Ok(())
    }
}
