//! `jangate files put`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use futures_util::{Stream, stream};
use jangate_protocol::files::FileEntry;
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Body, Method};

use super::STANDARD_STREAM;
use super::api::Api;
use super::progress::Progress;

const CHUNK_BYTES: usize = 256 * 1024;

type Source = Box<dyn Read + Send>;

pub(super) async fn put(
    api: &Api,
    local: &Path,
    remote: Option<String>,
) -> anyhow::Result<FileEntry> {
    let mut remote = remote.unwrap_or_default();
    if remote == "." {
        remote.clear();
    }
    if remote.is_empty() || remote.ends_with('/') {
        let name = local.file_name().and_then(|it| it.to_str()).filter(|it| *it != STANDARD_STREAM);
        remote += name.context("give the name that the file is to have in the project")?;
    }
    let (source, size) = open(local).with_context(|| format!("cannot read {}", local.display()))?;
    let progress = Progress::default();
    let body = Body::wrap_stream(chunks(source, progress.clone()));
    let mut request = api.request(Method::PUT, Some(&remote), &[])?.body(body);
    if let Some(size) = size {
        request = request.header(CONTENT_LENGTH, size);
    }
    progress.watch(size, api.call(request)).await
}

/// Also returns the size, if it is known.
fn open(local: &Path) -> anyhow::Result<(Source, Option<u64>)> {
    if local == Path::new(STANDARD_STREAM) {
        return Ok((Box::new(io::stdin()), None));
    }
    let file = File::open(local)?;
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "it is a folder; upload its files, or an archive of it");
    // A pipe, and a file in /proc, has a size of 0 whatever it holds.
    let size = Some(metadata.len()).filter(|size| *size > 0);
    Ok((Box::new(file.take(size.unwrap_or(u64::MAX))), size))
}

fn chunks(source: Source, progress: Progress) -> impl Stream<Item = io::Result<Vec<u8>>> {
    stream::try_unfold((source, progress), |(mut source, progress)| async {
        let read = move || {
            let mut chunk = vec![0; CHUNK_BYTES];
            let length = source.read(&mut chunk)?;
            chunk.truncate(length);
            progress.add(length);
            Ok((length > 0).then_some((chunk, (source, progress))))
        };
        tokio::task::spawn_blocking(read).await?
    })
}
