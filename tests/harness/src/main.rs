//! The harness as a program, for the suites in JavaScript and Python. `../drivers` has their clients.
//!
//! Each line of stdin is a [`Command`] in JSON, and each line of stdout an event. The gateways' logs
//! go to stderr. When stdin closes, it kills every gateway that it started, so a test runner that
//! dies leaves nothing behind. A command that makes no sense ends it too.
//!
//! | `event` | Other keys | When |
//! | --- | --- | --- |
//! | `ready` | `providerUrl`, `binary` | First |
//! | `started` | `gateway`, `url`, `home`, `env` | It listens. `env` is for running `jangate token` and the like |
//! | `failed` | `gateway`, `log` | It exited before it listened |
//! | `exited` | `gateway`, `code` | It exited later. After a signal that it did not handle, `code` is null |
//! | `request` | `request`, `path`, `headers`, `body` | The provider was asked. `request` is a new number |
//! | `closed` | `request` | The reply was sent in full, or the caller hung up |

#![allow(clippy::unwrap_used)]

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;

use jangate_harness::{
    Exchange, Gateway, Home, Provider, Setup, Usage, Value, binary, json, process,
};
use rustix::process::Signal;
use serde::Deserialize;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;

#[derive(Deserialize)]
#[serde(tag = "command", rename_all = "snake_case", deny_unknown_fields)]
enum Command {
    /// The caller picks `gateway`, a number by which later commands and events name it.
    Start {
        gateway: u64,
        #[serde(default)]
        config: String,
        #[serde(default)]
        env: HashMap<String, String>,
        #[serde(default)]
        args: Vec<String>,
        /// By default, a new temporary folder.
        home: Option<PathBuf>,
        /// By default, a port that the kernel picks.
        listen: Option<String>,
    },
    /// Does nothing to a gateway that has exited.
    Signal {
        gateway: u64,
        signal: SignalName,
    },
    Reply {
        request: u64,
        step: Step,
    },
}

#[derive(Deserialize)]
enum SignalName {
    #[serde(rename = "SIGHUP")]
    Hangup,
    #[serde(rename = "SIGTERM")]
    Terminate,
    #[serde(rename = "SIGKILL")]
    Kill,
}

/// Each is a method of [`Exchange`], as in `{"text": "Hi"}`. The last three end the reply.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
enum Step {
    Text(String),
    Think(String),
    ToolCall {
        id: String,
        name: String,
        arguments: String,
    },
    Delta(Value),
    Finish {
        reason: String,
        usage: Option<Usage>,
    },
    Refuse {
        status: u16,
        content_type: String,
        body: String,
    },
    /// Ends the body without the events that finish a reply.
    End,
}

#[derive(Default)]
struct Harness {
    /// Dropping a sender kills its gateway.
    signals: HashMap<u64, UnboundedSender<Signal>>,
    gateways: JoinSet<Option<Gateway>>,
    open_requests: HashMap<u64, Exchange>,
    request_count: u64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (mut harness, mut provider) = (Harness::default(), Provider::start().await);
    emit(json!({"event": "ready", "providerUrl": provider.base_url, "binary": binary()}));
    let mut lines = stdin_lines();
    loop {
        tokio::select! {
            line = lines.recv() => {
                let Some(line) = line else { break };
                let command = serde_json::from_str(&line);
                harness.obey(command.unwrap_or_else(|error| panic!("bad command: {error}: {line}")));
            }
            (exchange, body) = provider.next_unparsed() => harness.announce(exchange, &body),
            // A task's panic ends the program, so that the test does not wait for its event.
            Some(task) = harness.gateways.join_next() => drop(task.unwrap()),
        }
    }
    harness.signals.clear();
    // Gateways may share a home, so none is dropped until all have exited.
    harness.gateways.join_all().await;
}

/// Reads on a plain thread, because a pending read of tokio's stdin would hold up the exit.
fn stdin_lines() -> UnboundedReceiver<String> {
    let (sender, lines) = mpsc::unbounded_channel();
    let read = move || io::stdin().lines().map_while(Result::ok).try_for_each(|it| sender.send(it));
    std::thread::spawn(read);
    lines
}

fn emit(event: Value) {
    // If the test runner has gone, stdin is about to close too.
    let _ = writeln!(io::stdout(), "{event}");
}

impl Harness {
    fn obey(&mut self, command: Command) {
        match command {
            Command::Start { gateway, config, env, args, home, listen } => {
                let args: Vec<&str> = args.iter().map(String::as_str).collect();
                let mut setup = Setup::new().env("RUST_LOG", "info").config(&config).args(&args);
                setup = env.iter().fold(setup, |setup, (name, value)| setup.env(name, value));
                if let Some(address) = listen {
                    setup = setup.listen(address);
                }
                if let Some(path) = home {
                    setup.home = Home::Given(path);
                }
                let (sender, signals) = mpsc::unbounded_channel();
                assert!(self.signals.insert(gateway, sender).is_none(), "{gateway} is taken");
                self.gateways.spawn(supervise(gateway, setup, signals));
            }
            Command::Signal { gateway, signal } => {
                let _ = self.signals.get(&gateway).expect("no such gateway").send(match signal {
                    SignalName::Hangup => Signal::HUP,
                    SignalName::Terminate => Signal::TERM,
                    SignalName::Kill => Signal::KILL,
                });
            }
            Command::Reply { request, step } => self.reply(request, step),
        }
    }

    fn announce(&mut self, exchange: Exchange, body: &[u8]) {
        self.request_count += 1;
        let (request, closed) = (self.request_count, exchange.closed());
        let body: Value = serde_json::from_slice(body).expect("the request is not JSON");
        let headers = exchange.headers.iter();
        let headers: Value =
            headers.map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
        emit(
            json!({"event": "request", "request": request, "path": exchange.path, "headers": headers, "body": body}),
        );
        self.open_requests.insert(request, exchange);
        tokio::spawn(async move {
            closed.await;
            emit(json!({"event": "closed", "request": request}));
        });
    }

    fn reply(&mut self, request: u64, step: Step) {
        let mut exchange = self.open_requests.remove(&request).expect("no such open request");
        match step {
            Step::Text(text) => exchange.token(&text),
            Step::Think(text) => exchange.think(&text),
            Step::ToolCall { id, name, arguments } => exchange.tool_call(&id, &name, &arguments),
            Step::Delta(delta) => exchange.delta(delta),
            Step::Finish { reason, usage } => return exchange.finish_with(&reason, usage),
            Step::Refuse { status, content_type, body } => {
                return exchange.refuse(status, &content_type, &body);
            }
            Step::End => return,
        };
        self.open_requests.insert(request, exchange);
    }
}

/// Runs one gateway, and keeps its home until `signals` closes, since a successor may use it.
async fn supervise(
    number: u64,
    setup: Setup,
    mut signals: UnboundedReceiver<Signal>,
) -> Option<Gateway> {
    let env = cli_variables(&setup);
    let started = Gateway::start(setup).await;
    let failed = |log| emit(json!({"event": "failed", "gateway": number, "log": log}));
    let mut gateway = started.map_err(failed).ok()?;
    let (url, home) = (gateway.url(""), gateway.home());
    emit(json!({"event": "started", "gateway": number, "url": url, "home": home, "env": env}));
    let pid = gateway.pid;
    let status = loop {
        tokio::select! {
            status = gateway.wait() => break status,
            signal = signals.recv() => match signal {
                Some(signal) => process::signal(pid, signal),
                None => break gateway.kill().await,
            },
        }
    };
    emit(json!({"event": "exited", "gateway": number, "code": status.code()}));
    while signals.recv().await.is_some() {}
    Some(gateway)
}

/// The variables under which any `jangate` command reads this gateway's settings.
fn cli_variables(setup: &Setup) -> Value {
    let command = setup.command();
    let variables = command.as_std().get_envs();
    let mut env: Value =
        variables.filter_map(|(name, value)| Some((name.to_str()?, value?.to_str()?))).collect();
    env["JANGATE_CONFIG"] = json!(setup.home.path().join(Setup::CONFIG_FILE));
    env
}
