//! `jangate connect`: a remote lease on stdin and stdout, for programs that spawn `jan`.

mod pipes;

use std::future::poll_fn;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use jangate_client::{Link, LinkSender};
use jangate_protocol::gateway::{AuthParams, Notice, NoticeKind, method};
use jangate_protocol::jsonrpc::{self, PARSE_ERROR, RpcError};
use jangate_protocol::lines::{Line, LineSplitter};
use jangate_protocol::{MAX_LINE_BYTES, printable};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use url::Url;

use self::pipes::{Delivery, Pipes};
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
    #[command(flatten)]
    location: Location,
}

pub(crate) fn run(args: ConnectArgs) -> anyhow::Result<()> {
    local::block_on(connect(args))
}

fn read_token(file: &Option<PathBuf>) -> anyhow::Result<Option<String>> {
    let secret =
        file.as_deref().map(jangate_config::read_secret).transpose().map_err(anyhow::Error::msg)?;
    Ok(secret.map(|token| token.expose().to_owned()))
}

async fn connect(
    ConnectArgs { url, token, token_file, profile, location }: ConnectArgs,
) -> anyhow::Result<()> {
    let (url, token) =
        local::destination(Listener::Main, url, read_token(&token_file)?.or(token), location)?;
    let mut link = local::lease(&url, &token, profile.as_deref()).await?;
    let (notes, mut input) = mpsc::channel(16);
    tokio::spawn(forward_stdin(link.sender(), notes));

    let (mut pipes, mut stdout) = (Pipes::default(), BufWriter::new(jangate_os::stdout()));
    let mut closed_at = None;
    while closed_at.is_none() || !pipes.is_settled() {
        if link.is_idle() {
            stdout.flush().await?;
        }
        tokio::select! {
            // A request is noted before its answer can be read.
            biased;
            note = input.recv(), if closed_at.is_none() => match note {
                Some(Ok(line)) => pipes.sent(&line),
                Some(Err(error)) => write(&mut stdout, &jsonrpc::failure((), &error)).await?,
                None => closed_at = Some(tokio::time::Instant::now()),
            },
            received = link.receive() => {
                let frame = match received {
                    Ok(frame) => frame,
                    Err(closed) => return stdout.flush().await.map_err(Into::into).and(Err(closed.into())),
                };
                match pipes.received(&frame, Instant::now()) {
                    Delivery::Now => write(&mut stdout, &frame).await?,
                    Delivery::NotBefore(moment) => {
                        stdout.flush().await?;
                        tokio::time::sleep_until(moment.into()).await;
                        write(&mut stdout, &frame).await?;
                    }
                    Delivery::Notice(notice) => heed(&notice, &token_file, &link).await,
                    Delivery::Never => {}
                }
            }
            () = async { tokio::time::sleep_until(closed_at.unwrap_or_else(tokio::time::Instant::now) + LAST_ANSWERS).await }, if closed_at.is_some() => break,
        }
    }
    link.close().await;
    if let Some(frame) = pipes.last_frame() {
        write(&mut stdout, &frame).await?;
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

async fn heed(notice: &Notice, token_file: &Option<PathBuf>, link: &Link) {
    let warning = match (notice.kind, read_token(token_file)) {
        (NoticeKind::TokenExpiring, Ok(Some(token))) => {
            return link
                .send(jsonrpc::request(pipes::own_id(), method::AUTH, AuthParams { token }))
                .await;
        }
        (NoticeKind::TokenExpiring, Err(error)) => error.to_string(),
        // The close that follows says the same.
        (NoticeKind::IdleTimeout, _) => return,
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
