//! The identity of a provider request: hashes of its canonical form.

use std::io::{self, Write};

use jangate_protocol::event::{FileDigest, ImageDigest, Message, Provenance};
use serde::{Serialize, Serializer};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::provider::{Model, Request};

pub(super) fn of(
    request: &Request,
    model: &Model,
    session_id: &str,
    run_id: Option<&str>,
) -> Provenance {
    let body = request.body();
    let (request_sha256, body_bytes) = digest(&body);
    Provenance {
        run_id: run_id.map(String::from),
        session_id: Some(session_id.to_owned()),
        provider: Some(model.provider.clone()),
        model: model.id.clone(),
        api_type: model.api_type().map(String::from),
        request_sha256,
        body_bytes,
        tools_sha256: body.get("tools").map(|tools| digest(tools).0),
        images: request.prompt.messages.iter().flat_map(image_digests).collect(),
        files: request.prompt.messages.iter().flat_map(file_digests).collect(),
    }
}

fn image_digests(message: &Message) -> Vec<ImageDigest> {
    let (content, tool_call_id) = match message {
        Message::User { content } => (content, None),
        Message::Tool { content, tool_call_id } => (content, Some(tool_call_id)),
        Message::System { .. } | Message::Assistant { .. } => return Vec::new(),
    };
    let images = content.images().filter_map(|image| image.decode().ok());
    images
        .map(|image| ImageDigest {
            sha256: hex::encode(Sha256::digest(&image.bytes)),
            mime_type: image.mime_type.to_owned(),
            bytes: image.bytes.len(),
            tool_call_id: tool_call_id.cloned(),
        })
        .collect()
}

fn file_digests(message: &Message) -> Vec<FileDigest> {
    let (Message::User { content } | Message::Tool { content, .. }) = message else {
        return Vec::new();
    };
    let digests = content.files().filter_map(|file| {
        let pdf = file.decode().ok()?;
        let sha256 = hex::encode(Sha256::digest(&pdf));
        Some(FileDigest { sha256, bytes: pdf.len(), estimated_tokens: file.estimated_tokens() })
    });
    digests.collect()
}

/// The SHA-256 and the length of `value` as compact JSON with sorted keys.
fn digest(value: &Value) -> (String, usize) {
    let mut hasher = CountingHasher::default();
    serde_json::to_writer(&mut hasher, &Sorted(value)).expect("hashing JSON cannot fail");
    (hex::encode(hasher.hash.finalize()), hasher.bytes)
}

/// `Value` keeps keys in their written order, so they are sorted on the way out.
struct Sorted<'a>(&'a Value);

impl Serialize for Sorted<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Sorted)),
            Value::Object(object) => {
                let mut entries: Vec<_> = object.iter().map(|(k, v)| (k, Sorted(v))).collect();
                entries.sort_unstable_by_key(|(key, _)| *key);
                serializer.collect_map(entries)
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

#[derive(Default)]
struct CountingHasher {
    hash: Sha256,
    bytes: usize,
}

impl Write for CountingHasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hash.update(bytes);
        self.bytes += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
