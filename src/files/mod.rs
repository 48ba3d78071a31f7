//! `jangate files`: moving files into and out of a project.

mod api;
mod args;
mod get;
mod progress;
mod put;

use std::io::{self, Write};

use jangate_protocol::files::{FileEntry, FileList};
use reqwest::Method;
use serde_json::json;

use self::api::Api;
pub(crate) use self::args::FilesArgs;
use self::args::FilesCommand;
use self::progress::in_time;
use crate::local;
use crate::output::{cell, print_json, table, time};

/// In place of a local file: stdin or stdout.
const STANDARD_STREAM: &str = "-";
const PAGE_SIZE: &str = "1000";

pub(crate) fn run(args: FilesArgs) -> anyhow::Result<()> {
    let FilesArgs { command, cwd, profile, json, gateway } = args;
    let api = Api::new(gateway, cwd, profile)?;
    local::block_on(async {
        match command {
            FilesCommand::Put { local, remote } => {
                let entry = put::put(&api, &local, remote).await?;
                print(json, &entry, || format!("{}\n", cell(&json!(entry.path))))
            }
            FilesCommand::Get { remote, local } => get::get(&api, &remote, local).await,
            FilesCommand::Ls { folder } => {
                let list = list(&api, &folder.unwrap_or_default()).await?;
                print(json, &list, || describe(&list.files))
            }
            FilesCommand::Rm { paths, recursive } => remove(&api, &paths, recursive).await,
        }
    })
}

/// All pages as one.
async fn list(api: &Api, folder: &str) -> anyhow::Result<FileList> {
    let mut all = FileList { files: Vec::new(), next_cursor: Some(String::new()) };
    while let Some(cursor) = &all.next_cursor {
        let query = [("path", folder), ("limit", PAGE_SIZE), ("cursor", cursor)];
        let page: FileList = in_time(api.call(api.request(Method::GET, None, &query)?)).await?;
        all.files.extend(page.files);
        all.next_cursor = page.next_cursor;
    }
    Ok(all)
}

async fn remove(api: &Api, paths: &[String], recursive: bool) -> anyhow::Result<()> {
    let query = Vec::from_iter(recursive.then_some(("recursive", "true")));
    for path in paths {
        in_time(api.send(api.request(Method::DELETE, Some(path), &query)?)).await?;
    }
    Ok(())
}

fn describe(files: &[FileEntry]) -> String {
    let row = |FileEntry { path, kind, size, modified_at }: &FileEntry| {
        let modified = time(*modified_at);
        json!({"kind": kind, "size": size, "modified": modified, "path": path})
    };
    let rows: Vec<_> = files.iter().map(row).collect();
    table(rows.iter(), &["kind", "size", "modified", "path"])
}

fn print(
    as_json: bool,
    value: &impl serde::Serialize,
    text: impl FnOnce() -> String,
) -> anyhow::Result<()> {
    match as_json {
        true => print_json(&serde_json::to_string_pretty(value)?)?,
        false => io::stdout().write_all(text().as_bytes())?,
    }
    Ok(())
}
