//! A prompt's blocks, as the body of a run.

use agent_client_protocol::v1::schema::{ContentBlock, EmbeddedResourceResource};
use bytes::Bytes;
use jangate_protocol::content::{Content, File, IMAGE_TYPES, ImageUrl, Part};
use jangate_protocol::jsonrpc::RpcError;
use serde::Serialize;

use super::Session;
use super::request::unsupported;
use crate::json;
use crate::messages::content;
use crate::stream_json::{self, Prompt};

const RECAP_HEAD: &str = "The conversation so far, for context:";

pub struct Input(Vec<Part>);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    input: Content,
    approve: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    thread_id: Option<&'a str>,
    cwd: &'a str,
    model: Option<&'a str>,
}

fn image(media_type: &str, base64: &str) -> Part {
    Part::ImageUrl { image_url: ImageUrl::new(media_type, base64) }
}

fn embedded(resource: EmbeddedResourceResource) -> Result<Part, RpcError> {
    match resource {
        EmbeddedResourceResource::TextResourceContents(it) => {
            Ok(Part::Text { text: format!("<context uri={:?}>\n{}\n</context>", it.uri, it.text) })
        }
        EmbeddedResourceResource::BlobResourceContents(it) => {
            let media_type = it.mime_type.as_deref().unwrap_or("application/octet-stream");
            if IMAGE_TYPES.contains(&media_type) {
                return Ok(image(media_type, &it.blob));
            }
            let name = it.uri.rsplit(['/', '\\']).next().filter(|name| !name.is_empty());
            let data = format!("data:{media_type};base64,{}", it.blob);
            Ok(Part::File { file: File::new(Some(name.unwrap_or("attachment").into()), data) })
        }
        _ => Err(unsupported("this kind of resource")),
    }
}

impl Input {
    pub(super) fn read(blocks: Vec<ContentBlock>) -> Result<Self, RpcError> {
        let mut others = Vec::new();
        // An editor cuts a sentence at each mention, so text and links are joined again.
        let mut words = String::new();
        for block in blocks {
            match block {
                ContentBlock::Text(it) => words += &it.text,
                ContentBlock::ResourceLink(it) => words += &format!("[{}]({})", it.name, it.uri),
                ContentBlock::Image(it) => others.push(image(&it.mime_type, &it.data)),
                ContentBlock::Resource(it) => {
                    if let EmbeddedResourceResource::TextResourceContents(text) = &it.resource {
                        words += &format!("<{}>", text.uri);
                    }
                    others.push(embedded(it.resource)?);
                }
                ContentBlock::Audio(_) => return Err(unsupported("audio")),
                _ => return Err(unsupported("this kind of content block")),
            }
        }
        let words = (!words.trim().is_empty()).then_some(Part::Text { text: words });
        let parts: Vec<_> = words.into_iter().chain(others).collect();
        match parts.is_empty() {
            true => Err(RpcError::invalid_params("the prompt must not be blank")),
            false => Ok(Self(parts)),
        }
    }

    /// What the user typed, without attachments.
    pub fn words(&self) -> &str {
        if let Some(Part::Text { text }) = self.0.first() { text } else { "" }
    }

    /// A run that asks before it acts, and the body that `/v1/runs` would take for it.
    pub fn into_run(mut self, session: &Session) -> Result<(Box<Prompt>, Bytes), RpcError> {
        if !session.recap.is_empty() {
            let text = format!("{RECAP_HEAD}\n<earlier>\n{}</earlier>", session.recap);
            self.0.insert(0, Part::Text { text });
        }
        let mut json = Vec::new();
        let body = Body {
            input: content(self.0),
            approve: "ask",
            thread_id: session.is_saved.then_some(&*session.id),
            cwd: &session.project,
            model: session.model.as_deref(),
        };
        json::write(&mut json, &body);
        drop(body);
        let request = stream_json::read(&json).map_err(RpcError::invalid_params)?;
        Ok((Box::new(request.prompt), json.into()))
    }
}
