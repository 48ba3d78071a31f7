//! One small turn with a tool. It runs in a real runtime, on a profile's providers and model
//! tables, so it takes the same path as a user's turn.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use anyhow::{Context, bail};
use jangate_client::{Client, Link, LinkEnd, Update};
use jangate_config::{AgentSettings, Providers, jan_file};
use jangate_protocol::event::Event;
use jangate_protocol::rpc::{FailureKind, ToolRespondParams};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

/// What has happened so far, which is still of use if the turn fails or is given up.
#[derive(Default)]
pub(super) struct Trial {
    pub(super) has_called_tool: bool,
    pub(super) notices: Vec<String>,
    /// Why a request was last sent again.
    pub(super) last_retry: Option<String>,
}

impl Trial {
    pub(super) async fn run(&mut self, providers: &Providers, model: &str) -> anyhow::Result<()> {
        let home = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir();
        let home = home.context("cannot make a temporary folder")?;
        let config_file = jan_file::path(home.path());
        config_file.parent().map(fs::create_dir).transpose()?;
        // A model is tried once for all profiles, so no profile's `deny` or `max_steps` applies.
        fs::write(&config_file, jan_file::export(providers, Some(&AgentSettings::default())))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["agent", "rpc"]).env("HOME", home.path()).kill_on_drop(true);
        let mut runtime = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut client = Client::open(link_to(&mut runtime)?, "jangate-check").await?;

        let city = json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
        let tool = json!({"name": "weather", "description": "Tells a city's weather.", "parameters": city, "capability": "read"});
        let session = json!({
            "cwd": home.path().to_string_lossy(), "model": model, "tools": [tool], "builtins": false, "ephemeral": true,
            "systemPrompt": "Use your tool, and then answer in a few words.",
        });
        let session = client.start_session(session).await?;
        // The runtime has read the keys, and Ctrl-C during the turn would leave them on the disk.
        fs::remove_file(config_file)?;

        let turn = json!({"sessionId": session.id, "input": "What is the weather in Oslo?", "maxSteps": 2});
        let mut turn = client.start_turn_with(&session.id, 0, turn).await?;
        let completed = loop {
            match turn.next().await? {
                Update::Event(event) => match *event {
                    Event::ToolRequest(request) => {
                        self.has_called_tool = true;
                        let (request_id, content) = (request.request_id, "Sunny".into());
                        turn.respond(ToolRespondParams {
                            request_id,
                            content,
                            is_error: false,
                            details: None,
                        })
                        .await?;
                    }
                    Event::Notice { text } => self.notices.push(text),
                    Event::Done { stop_reason, .. } if stop_reason == "length" => {
                        self.notices.push("Its reply was cut off; raise its max_tokens.".into());
                    }
                    Event::Retry { reason, .. } => self.last_retry = Some(reason),
                    _ => {}
                },
                Update::Notice(_) | Update::Checkpoint(_) => {}
                Update::Completed(completed) => break completed,
            }
        };
        match completed.error {
            // A model that calls a tool again has answered both requests.
            Some(why) if completed.kind != Some(FailureKind::MaxSteps) => bail!(why),
            _ => Ok(()),
        }
    }
}

/// Carries frames as lines on the runtime's pipes, until either side ends.
fn link_to(runtime: &mut Child) -> anyhow::Result<Link> {
    let (mut stdin, stdout) =
        runtime.stdin.take().zip(runtime.stdout.take()).context("the runtime has no pipes")?;
    let (link, LinkEnd { mut from_client, to_client }) = Link::pair();
    tokio::spawn(async move {
        while let Some(frame) = from_client.recv().await
            && stdin.write_all(format!("{frame}\n").as_bytes()).await.is_ok()
        {}
    });
    tokio::spawn(async move {
        let mut lines = BufReader::new(stdout).lines();
        while let Ok(Some(line)) = lines.next_line().await
            && to_client.send(Ok(line.into())).await.is_ok()
        {}
    });
    Ok(link)
}
