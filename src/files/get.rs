//! `jangate files get`.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use jangate_os::{Draft, real_path};
use jangate_protocol::printable;
use reqwest::{Method, Response};

use super::STANDARD_STREAM;
use super::api::Api;
use super::progress::{Progress, in_time};

pub(super) async fn get(api: &Api, remote: &str, local: Option<PathBuf>) -> anyhow::Result<()> {
    let response = in_time(api.send(api.request(Method::GET, Some(remote), &[])?)).await?;
    let mut local = local.unwrap_or_else(|| ".".into());
    if local == Path::new(STANDARD_STREAM) {
        return print(response).await;
    }
    if local.is_dir() || local.as_os_str().as_encoded_bytes().ends_with(b"/") {
        local.push(Path::new(remote).file_name().unwrap_or_default());
    }
    save(response, &local).await.with_context(|| format!("{} is not saved", local.display()))
}

async fn print(mut response: Response) -> anyhow::Result<()> {
    let mut stdout = io::stdout();
    if !stdout.is_terminal() {
        copy(response, &mut stdout).await?;
        return Ok(stdout.flush()?);
    }
    // A file must not drive the terminal, and a line of progress would run into its text.
    while let Some(chunk) = in_time(async { next_chunk(&mut response).await }).await? {
        stdout.write_all(printable(&String::from_utf8_lossy(chunk.as_ref())).as_bytes())?;
    }
    Ok(stdout.flush()?)
}

async fn save(response: Response, local: &Path) -> anyhow::Result<()> {
    let old = fs::metadata(local).ok();
    // A device or a pipe is written to, and never replaced.
    if old.as_ref().is_some_and(|it| !it.is_file()) {
        return copy(response, File::options().write(true).open(local)?).await;
    }
    let local = real_path(local);
    let (folder, name) = local.parent().zip(local.file_name()).context("it has no name")?;
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());
    let folder = File::open(folder)?;
    let temporary_name = format!(".jangate-{}.tmp", std::process::id());
    let mut draft = Draft::new(folder.try_clone()?.into(), temporary_name)?;
    if let Some(old) = &old {
        draft.file().set_permissions(old.permissions())?;
    }
    copy(response, draft.file()).await?;
    if old.is_some() {
        draft.file().sync_data()?;
    }
    Ok(draft.publish(folder, name)?)
}

async fn copy(mut response: Response, mut to: impl Write) -> anyhow::Result<()> {
    let (progress, size) = (Progress::default(), response.content_length());
    let copying = async {
        while let Some(chunk) = next_chunk(&mut response).await? {
            to.write_all(chunk.as_ref())?;
            progress.add(chunk.as_ref().len());
        }
        Ok(())
    };
    progress.watch(size, copying).await
}

async fn next_chunk(response: &mut Response) -> anyhow::Result<Option<impl AsRef<[u8]> + use<>>> {
    response.chunk().await.ok().context("the download was cut off")
}
