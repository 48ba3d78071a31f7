//! `jangate connect`: a remote lease on stdin and stdout, for programs that spawn `jan`.
//! With `--acp` it carries the socket for editors instead.

mod acp;
mod pipes;

use std::future::poll_fn;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use jangate_client::{Link, LinkSender};
use jangate_protocol::gateway::{AuthParams, Notice, NoticeKind, RESERVED_ID_PREFIX, method};
use jangate_protocol::jsonrpc::{self, PARSE_ERROR, RpcError};
use jangate_protocol::lines::{Line, LineSplitter};
use jangate_protocol::{MAX_LINE_BYTES, printable};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use url::Url;

use self::acp::Editor;
use self::pipes::Pipes;
use crate::args::Location;
use crate::local::{self, Listener};

/// How long requests that were sent before stdin closed have for their answers.
const LAST_ANSWERS: Duration = Duration::from_secs(3);

#[derive(clap::Parser)]
pub(crate) struct ConnectArgs {
    /// The address that `serve` printed [default: the gateway on this machine]
    #[arg(long, env = "JANGATE_URL")]
    url: Option<Url>,
    /// A token [default: one signed with the local key, for a gateway on this machine]
    #[arg(long, env = "JANGATE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file with the token, which is read again whenever that is about to expire
    #[arg(long, env = "JANGATE_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The profile to use
    #[arg(long, env = "JANGATE_PROFILE")]
    profile: Option<String>,
    /// Speak the Agent Client Protocol, for an editor
    #[arg(long)]
    acp: bool,
    /// With --acp: the project of new sessions [default: named after the editor's folder]
    #[arg(long, requires = "acp", value_name = "PROJECT")]
    cwd: Option<String>,
    #[command(flatten)]
    location: Location,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Frame<'a> {
    id: Value,
    method: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
}

impl Frame<'_> {
    fn notice(&self) -> Delivery {
        let notice = self.params.and_then(|it| serde_json::from_str(it.get()).ok());
        notice.map_or(Delivery::Never, Delivery::Notice)
    }
}

enum Delivery {
    Now,
    NotBefore(Instant),
    /// The gateway's own words, which are not for the program.
    Notice(Notice),
    Never,
}

/// What the program on the pipes expects, beyond the socket's frames.
trait Program {
    fn sent(&mut self, line: &str);

    fn received(&mut self, line: &str, now: Instant) -> Delivery;

    /// Whether each of its requests has had its answer.
    fn is_settled(&self) -> bool;

    /// What it is told last. `cause` is why the connection was lost, or `None` if stdin has closed.
    fn last_frames(&mut self, cause: Option<&anyhow::Error>) -> Vec<String>;
}

/// The id of `connect`'s own requests. Only the gateway may use the reserved prefix.
fn own_id() -> String {
    format!("connect-{RESERVED_ID_PREFIX}")
}

pub(crate) fn run(args: ConnectArgs) -> anyhow::Result<()> {
    local::block_on(connect(args))
}

impl ConnectArgs {
    /// The address, and the token as it is now: a file is read again, and a local one is signed anew.
    fn destination(&self) -> anyhow::Result<(Url, String)> {
        let secret = self.token_file.as_deref().map(jangate_config::read_secret).transpose();
        let token = secret.map_err(anyhow::Error::msg)?.map(|token| token.expose().to_owned());
        let token = token.or_else(|| self.token.clone());
        local::destination(Listener::Main, self.url.clone(), token, self.location.clone())
    }

    async fn open(&self) -> anyhow::Result<Link> {
        let ((url, token), profile) = (self.destination()?, self.profile.as_deref());
        if !self.acp {
            return local::lease(&url, &token, profile).await;
        }
        let query = [("profile", profile), ("cwd", self.cwd.as_deref())];
        local::naming_gateway(&url, Link::websocket_to(&url, "/acp", &query, &token).await)
    }
}

async fn connect(args: ConnectArgs) -> anyhow::Result<()> {
    match (args.open().await, args.acp) {
        (Ok(link), false) => relay(link, &mut Pipes::default(), &args).await,
        (Ok(link), true) => relay(link, &mut Editor::default(), &args).await,
        (Err(error), false) => Err(error),
        (Err(error), true) => {
            refuse_first_request(&mut Editor::default(), &error).await;
            Err(error)
        }
    }
}

/// An editor shows its user the answer to `initialize`, and may hide stderr.
async fn refuse_first_request(program: &mut dyn Program, cause: &anyhow::Error) {
    let (notes, mut input) = mpsc::channel(1);
    tokio::spawn(forward_stdin(Link::pair().0.sender(), notes));
    if let Ok(Some(Ok(line))) = tokio::time::timeout(LAST_ANSWERS, input.recv()).await {
        program.sent(&line);
        // The cause is what the exit has to report.
        let _ = write_last(&mut jangate_os::stdout(), program.last_frames(Some(cause))).await;
    }
}

async fn relay(
    mut link: Link,
    program: &mut dyn Program,
    args: &ConnectArgs,
) -> anyhow::Result<()> {
    let (notes, mut input) = mpsc::channel(16);
    tokio::spawn(forward_stdin(link.sender(), notes));

    let mut stdout = BufWriter::new(jangate_os::stdout());
    let mut closed_at = None;
    while closed_at.is_none() || !program.is_settled() {
        if link.is_idle() {
            stdout.flush().await?;
        }
        tokio::select! {
            // A request is noted before its answer can be read.
            biased;
            note = input.recv(), if closed_at.is_none() => match note {
                Some(Ok(line)) => program.sent(&line),
                // An editor would wait for ever, since it cannot match an error that has no id.
                Some(Err(error)) if args.acp => {
                    let cause = anyhow::anyhow!(error.message);
                    return write_last(&mut stdout, program.last_frames(Some(&cause))).await.and(Err(cause));
                }
                Some(Err(error)) => write(&mut stdout, &jsonrpc::failure((), &error)).await?,
                None => closed_at = Some(tokio::time::Instant::now()),
            },
            received = link.receive() => {
                let frame = match received {
                    Ok(frame) => frame,
                    Err(closed) => {
                        let closed = closed.into();
                        return write_last(&mut stdout, program.last_frames(Some(&closed))).await.and(Err(closed));
                    }
                };
                match program.received(&frame, Instant::now()) {
                    Delivery::Now => write(&mut stdout, &frame).await?,
                    Delivery::NotBefore(moment) => {
                        stdout.flush().await?;
                        tokio::time::sleep_until(moment.into()).await;
                        write(&mut stdout, &frame).await?;
                    }
                    Delivery::Notice(notice) => heed(&notice, args, &link).await,
                    Delivery::Never => {}
                }
            }
            () = async { tokio::time::sleep_until(closed_at.unwrap_or_else(tokio::time::Instant::now) + LAST_ANSWERS).await }, if closed_at.is_some() => break,
        }
    }
    link.close().await;
    write_last(&mut stdout, program.last_frames(None)).await
}

async fn write_last(
    stdout: &mut (impl AsyncWrite + Unpin),
    frames: Vec<String>,
) -> anyhow::Result<()> {
    for frame in frames {
        write(stdout, &frame).await?;
    }
    Ok(stdout.flush().await?)
}

async fn write(stdout: &mut (impl AsyncWrite + Unpin), frame: &str) -> anyhow::Result<()> {
    stdout
        .write_all(frame.as_bytes())
        .await
        .and(stdout.write_all(b"\n").await)
        .context("cannot write to stdout")
}

async fn heed(notice: &Notice, args: &ConnectArgs, link: &Link) {
    let can_renew = args.token_file.is_some() || args.token.is_none();
    let warning = match notice.kind {
        NoticeKind::TokenExpiring if can_renew => match args.destination() {
            Ok((_, token)) => {
                let request = jsonrpc::request(own_id(), method::AUTH, AuthParams { token });
                return link.send(request).await;
            }
            Err(error) => error.to_string(),
        },
        // The close that follows says the same.
        NoticeKind::IdleTimeout => return,
        _ => notice.message.clone(),
    };
    let _ = writeln!(std::io::stderr(), "jangate: {}", printable(&warning));
}

/// A task of its own, so that neither direction waits for the other. `notes` gets each line, or why it was not sent.
async fn forward_stdin(link: LinkSender, notes: mpsc::Sender<Result<String, RpcError>>) {
    let (mut stdin, mut splitter) = (jangate_os::stdin(), LineSplitter::new(MAX_LINE_BYTES - 1));
    let forward = async |line| {
        let text = match line {
            Line::Complete(line) => String::from_utf8(line.into())
                .map_err(|_| RpcError::new(PARSE_ERROR, "the line is not UTF-8")),
            Line::TooLong => Err(RpcError::line_too_long()),
        };
        let _ = notes.send(text.clone()).await;
        if let Ok(text) = text {
            let _ = link.send(text).await;
        }
    };
    while let Ok(mut chunk) = poll_fn(|cx| jangate_os::poll_chunk(&mut stdin, cx)).await
        && !chunk.is_empty()
    {
        while let Some(line) = splitter.next(&mut chunk) {
            forward(line).await;
        }
    }
    if let Some(last) = splitter.finish() {
        forward(Line::Complete(last)).await;
    }
}
