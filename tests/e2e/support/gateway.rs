//! A running `jangate serve`, with a home of its own.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::watch;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, http};

use super::{Peer, Provider, Value, isolated, jangate, soon};

pub struct Setup {
    pub home: TempDir,
    config: String,
    env: Vec<(String, String)>,
    args: Vec<String>,
    /// What to run in place of this build's `jangate serve`.
    launcher: Vec<String>,
}

impl Setup {
    /// The default config, but with one spare child.
    pub fn new() -> Self {
        let setup = Self {
            home: TempDir::new().unwrap(),
            config: String::new(),
            env: vec![],
            args: vec![],
            launcher: vec![],
        };
        setup.set("pool.warm", "1").env("RUST_LOG", "trace").env("TOKIO_WORKER_THREADS", "2")
    }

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

    pub fn launcher(self, launcher: Vec<String>) -> Self {
        Self { launcher, ..self }.set("server.listen", "127.0.0.1:0")
    }

    pub fn without_rates(self) -> Self {
        self.set("limits.frames_per_minute", "0").set("limits.turns_per_minute", "0")
    }

    pub fn with_admin(self) -> Self {
        self.set("server.admin_listen", "127.0.0.1:0")
    }

    pub fn provider(self, provider: &Provider) -> Self {
        self.config(&provider.table()).set("profiles.default.model", "p/m")
    }

    /// Fronts a shell script, which gets the gateway's home as `$0`.
    pub fn script(self, script: &str) -> Self {
        let home = self.home.path().to_str().unwrap().to_owned();
        let made_up = "*,marker,flood,big,slow,anything,behind,last,old,new,x/new";
        self.set("profiles.default.methods", made_up)
            .args(&["--models", "*", "--", "sh", "-c", script, &home])
    }

    pub fn command(&self) -> Command {
        std::fs::write(self.home.path().join("jangate.toml"), &self.config).unwrap();
        let (program, args) = match self.launcher.split_first() {
            Some((program, args)) => (&**program, args.iter().map(String::as_str).collect()),
            None => (
                super::binary(),
                vec!["serve", "--config", "jangate.toml", "--listen", "127.0.0.1:0"],
            ),
        };
        let mut command = isolated(program, self.home.path());
        command.args(args);
        command.args(&self.args).envs(self.env.clone());
        command
    }

    pub async fn start(self) -> Gateway {
        let mut process =
            self.command().stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (lines, log) = watch::channel(Vec::new());
        let mut stderr = BufReader::new(process.stderr.take().unwrap()).lines();
        tokio::spawn(async move {
            while let Ok(Some(line)) = stderr.next_line().await {
                eprintln!("{line}");
                lines.send_modify(|lines| lines.push(line));
            }
        });
        let mut stdout = BufReader::new(process.stdout.take().unwrap()).lines();
        let line = soon("the address", stdout.next_line()).await.unwrap().expect("serve failed");
        let address = line.strip_prefix("listening on http://").unwrap().parse().unwrap();
        let pid = process.id().unwrap() as i32;
        let mut gateway =
            Gateway { process, stdout, pid, address, token: String::new(), log, setup: self };
        gateway.token = gateway.token_for("alice", &[]).await;
        gateway
    }
}

/// Killed when dropped.
pub struct Gateway {
    process: Child,
    /// After its first line.
    pub stdout: Lines<BufReader<ChildStdout>>,
    pub pid: i32,
    pub address: SocketAddr,
    /// For the subject `alice`.
    pub token: String,
    log: watch::Receiver<Vec<String>>,
    setup: Setup,
}

impl Gateway {
    pub fn home(&self) -> &Path {
        self.setup.home.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.home().join(".local/share/jangate")
    }

    pub fn url(&self, route: &str) -> String {
        format!("http://{}{route}", self.address)
    }

    pub fn admin_url(&self, route: &str) -> String {
        let note: Value =
            serde_json::from_slice(&std::fs::read(self.data_dir().join("address.json")).unwrap())
                .unwrap();
        format!("http://{}{route}", note["admin"].as_str().unwrap())
    }

    pub async fn get(&self, url: String) -> (u16, String) {
        let response = super::http().get(url).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// The status, and the body or null.
    pub async fn request(
        &self,
        method: &str,
        route: &str,
        token: &str,
        body: Value,
    ) -> (u16, Value) {
        let request =
            super::http().request(method.parse().unwrap(), self.url(route)).bearer_auth(token);
        super::HttpLease::outcome(if body.is_null() {
            request
        } else {
            request.body(body.to_string())
        })
        .await
    }

    /// The value of a metric that has no labels.
    pub async fn gauge(&self, name: &str) -> u64 {
        let (_, text) = self.get(self.admin_url("/metrics")).await;
        text.lines()
            .find_map(|line| line.strip_prefix(&format!("jangate_{name} "))?.parse().ok())
            .unwrap()
    }

    pub async fn me(&self, token: &str) -> Value {
        self.request("GET", "/v1/me", token, Value::Null).await.1
    }

    fn cli(&self) -> Command {
        let mut command = jangate(self.home());
        command.envs(
            self.setup.env.iter().filter(|(name, _)| name.starts_with("JANGATE_CLUSTER")).cloned(),
        );
        command
    }

    /// What `jangate admin` prints.
    pub async fn admin(&self, args: &[&str]) -> String {
        let (code, stdout, stderr) = super::outcome(self.cli().arg("admin").args(args)).await;
        assert_eq!(code, 0, "{stderr}");
        stdout
    }

    pub async fn token_for(&self, subject: &str, flags: &[&str]) -> String {
        let mut command = self.cli();
        let output =
            command.args(["token", "--subject", subject]).args(flags).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// An error is the HTTP status and the problem document.
    pub async fn upgrade(
        &self,
        route: &str,
        headers: &[(&'static str, &str)],
    ) -> Result<Peer, (u16, Value)> {
        let mut request = format!("ws://{}{route}", self.address).into_client_request().unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        let stream = TcpStream::connect(self.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let limits = WebSocketConfig::default().max_frame_size(None).read_buffer_size(16 << 10);
        let connecting = tokio_tungstenite::client_async_with_config(request, stream, Some(limits));
        match soon("the upgrade", connecting).await {
            Ok((socket, _)) => Ok(Peer::on_socket(socket)),
            Err(Error::Http(response)) => {
                assert_eq!(
                    response.headers()[http::header::CONTENT_TYPE],
                    "application/problem+json"
                );
                let problem = serde_json::from_slice(response.body().as_ref().unwrap()).unwrap();
                Err((response.status().as_u16(), problem))
            }
            Err(error) => panic!("{error}"),
        }
    }

    pub async fn try_connect(&self, route: &str, token: &str) -> Result<Peer, (u16, Value)> {
        self.upgrade(route, &[("authorization", &format!("Bearer {token}"))]).await
    }

    pub async fn connect(&self) -> Peer {
        self.try_connect("/v1/rpc", &self.token).await.unwrap()
    }

    pub async fn connect_as(&self, subject: &str) -> Peer {
        self.try_connect("/v1/rpc", &self.token_for(subject, &[]).await).await.unwrap()
    }

    /// A new connection of alice's that has resumed a lease, with the gateway's reply.
    pub async fn resume(&self, params: Value) -> (Peer, Value) {
        let mut peer = self.try_connect("/v1/rpc?resume=1", &self.token).await.unwrap();
        let state = peer.ok("gateway/resume", params).await;
        peer.frames_read = state["received"].as_u64().unwrap();
        (peer, state)
    }

    /// A socket that has not signed in.
    pub async fn connect_as_browser(&self) -> Peer {
        self.upgrade("/v1/rpc", &[]).await.unwrap()
    }

    pub fn log(&self) -> String {
        self.log.borrow().join("\n")
    }

    /// Waits for the `nth` log line, from 1, that holds `part`.
    pub async fn logged(&self, nth: usize, part: &str) -> String {
        let find =
            |lines: &Vec<String>| lines.iter().filter(|it| it.contains(part)).nth(nth - 1).cloned();
        let mut log = self.log.clone();
        find(&soon(part, log.wait_for(|lines| find(lines).is_some())).await.unwrap()).unwrap()
    }

    /// The process id of the `nth` lease's child.
    pub async fn child(&self, nth: usize) -> i32 {
        self.logged(nth, "lease started").await.rsplit_once("pid=").unwrap().1.parse().unwrap()
    }

    pub async fn exited(&mut self) -> ExitStatus {
        soon("the gateway's exit", self.process.wait()).await.unwrap()
    }

    /// Kills it, and gives its setup back, with `config` as the whole of its file.
    pub async fn reconfigured(mut self, config: &str) -> Setup {
        self.process.kill().await.unwrap();
        Setup { config: config.into(), ..self.setup }
    }

    /// Starts a new gateway in this one's home, once this one has exited.
    pub async fn restart(mut self) -> Self {
        self.exited().await;
        self.setup.start().await
    }
}
