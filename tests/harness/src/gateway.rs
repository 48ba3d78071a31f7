//! A running `jangate serve`, and the ways to reach it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStdout};
use tokio::sync::watch;
use tokio_tungstenite::tungstenite::Error;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

use crate::{HttpLease, Peer, Setup, Value, http, outcome, soon};

/// Killed when dropped.
pub struct Gateway {
    process: Child,
    /// What it prints after the line that gives its address.
    pub stdout: Lines<BufReader<ChildStdout>>,
    pub pid: i32,
    pub address: SocketAddr,
    /// An auth token for the subject `alice`.
    pub token: String,
    log: watch::Receiver<Vec<String>>,
    setup: Setup,
}

impl Gateway {
    /// Returns once it listens. If it exits first, the error is its log.
    ///
    /// The log is also copied to stderr, which test runners show for a test that fails.
    pub async fn start(setup: Setup) -> Result<Self, String> {
        let mut command = setup.command();
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().map_err(|error| {
            format!("cannot run {}: {error}", command.as_std().get_program().display())
        })?;
        let (lines, mut log) = watch::channel(Vec::new());
        let mut stderr = BufReader::new(process.stderr.take().unwrap()).lines();
        tokio::spawn(async move {
            while let Ok(Some(line)) = stderr.next_line().await {
                eprintln!("{line}");
                lines.send_modify(|lines| lines.push(line));
            }
        });
        let mut stdout = BufReader::new(process.stdout.take().unwrap()).lines();
        let Some(line) = soon("the address", stdout.next_line()).await.unwrap() else {
            soon("the end of the log", async { while log.changed().await.is_ok() {} }).await;
            return Err(log.borrow().join("\n"));
        };
        let address = line.strip_prefix("listening on http://").unwrap().parse().unwrap();
        let pid = process.id().unwrap() as i32;
        let mut gateway = Self { process, stdout, pid, address, token: String::new(), log, setup };
        gateway.token = gateway.token_for("alice", &[]).await;
        Ok(gateway)
    }

    pub fn home(&self) -> &Path {
        self.setup.home.path()
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn data_dir(&self) -> PathBuf {
        self.home().join(".local/share/jangate")
    }

    pub fn url(&self, route: &str) -> String {
        format!("http://{}{route}", self.address)
    }

    pub fn admin_url(&self, route: &str) -> String {
        let addresses: Value =
            serde_json::from_slice(&std::fs::read(self.data_dir().join("address.json")).unwrap())
                .unwrap();
        format!("http://{}{route}", addresses["admin"].as_str().unwrap())
    }

    /// The status and the body, with no auth token.
    pub async fn get(&self, url: String) -> (u16, String) {
        let response = http().get(url).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// The status, and the body, which is null unless it is JSON.
    pub async fn request(
        &self,
        method: &str,
        route: &str,
        token: &str,
        body: Value,
    ) -> (u16, Value) {
        let request = http().request(method.parse().unwrap(), self.url(route)).bearer_auth(token);
        HttpLease::outcome(if body.is_null() { request } else { request.body(body.to_string()) })
            .await
    }

    /// The JSON that alice gets from a route.
    pub async fn read(&self, route: &str) -> Value {
        self.request("GET", route, &self.token, Value::Null).await.1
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

    /// What `jangate admin` prints.
    pub async fn admin(&self, args: &[&str]) -> String {
        let (code, stdout, stderr) = outcome(self.setup.cli().arg("admin").args(args)).await;
        assert_eq!(code, 0, "{stderr}");
        stdout
    }

    pub async fn token_for(&self, subject: &str, flags: &[&str]) -> String {
        let mut command = self.setup.cli();
        let output =
            command.args(["token", "--subject", subject]).args(flags).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// Opens a WebSocket. A refusal is the HTTP status and the problem document.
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
                assert_eq!(response.headers()["content-type"], "application/problem+json");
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

    /// Resumes one of alice's leases on a new connection, and returns the gateway's reply too.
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

    /// Waits for the `nth` log line that contains `part`, counting from 1.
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

    /// Waits for its exit, with no time limit.
    pub async fn wait(&mut self) -> ExitStatus {
        self.process.wait().await.unwrap()
    }

    pub async fn exited(&mut self) -> ExitStatus {
        soon("the gateway's exit", self.wait()).await
    }

    /// Ends it as a crash would.
    pub async fn kill(&mut self) -> ExitStatus {
        self.process.start_kill().unwrap();
        self.exited().await
    }

    /// Has it drain and exit, as a deploy would.
    pub async fn stop(&mut self) -> ExitStatus {
        crate::process::signal(self.pid, Signal::TERM);
        self.exited().await
    }

    /// Kills it, and gives its setup back, with `config` as the whole of its file.
    pub async fn reconfigured(mut self, config: &str) -> Setup {
        self.kill().await;
        self.setup.config = config.into();
        self.setup
    }

    /// Starts a new gateway in this one's home, once this one has exited.
    pub async fn restart(mut self) -> Self {
        self.exited().await;
        self.setup.start().await
    }

    /// Once this one has exited, puts a new gateway in its place: same home, same address, new log.
    /// With [`Setup::restartable`], no other socket can take the port in between.
    pub async fn start_again(&mut self) {
        self.exited().await;
        *self = self.setup.clone().listen(self.address).start().await;
    }

    /// `kill -9`, and then [`Self::start_again`].
    pub async fn crash_and_restart(&mut self) {
        self.kill().await;
        self.start_again().await;
    }

    /// Changes the setup that [`Self::start_again`] uses.
    pub fn change_setup(&mut self, change: impl FnOnce(Setup) -> Setup) {
        self.setup = change(self.setup.clone());
    }
}
