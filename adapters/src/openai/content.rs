//! A message's content. The two APIs spell its parts differently, and either spelling is taken by both.

use jangate_protocol::content::{Content, File, ImageUrl, Part};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::ApiError;
use crate::json::{self, List};
use crate::messages;

#[derive(Deserialize)]
struct PostedPart<'a> {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
    refusal: Option<String>,
    /// An object in chat completions, and the URL alone in Responses.
    #[serde(borrow)]
    image_url: Option<&'a RawValue>,
    detail: Option<String>,
    file: Option<PostedFile>,
    filename: Option<String>,
    file_data: Option<String>,
    file_id: Option<IgnoredAny>,
    file_url: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct PostedFile {
    filename: Option<String>,
    file_data: Option<String>,
    file_id: Option<IgnoredAny>,
}

/// `at` is its place in the request, for errors.
pub(super) fn read(content: Option<&RawValue>, at: &str) -> Result<Content, ApiError> {
    let invalid = |why| ApiError::invalid(at, why);
    let Some(content) = content else { return Ok("".into()) };
    if content.get().starts_with('"') {
        return json::read(content).map(Content::Text).map_err(invalid);
    }
    let posted: List<PostedPart> = json::read(content).map_err(invalid)?;
    let parts =
        posted.into_iter().enumerate().map(|(index, it)| part(it, &format!("{at}[{index}]")));
    let mut parts = parts.collect::<Result<Vec<_>, _>>()?;
    parts.retain(|it| !matches!(it, Part::Text { text } if text.trim().is_empty()));
    Ok(if parts.is_empty() { "".into() } else { messages::content(parts) })
}

/// For a role that can only have text.
pub(super) fn read_text(content: Option<&RawValue>, at: &str) -> Result<String, ApiError> {
    let content = read(content, at)?;
    if content.attachments().next().is_some() {
        return Err(ApiError::invalid(
            at,
            "only a user's message or a result can have images or files",
        ));
    }
    Ok(messages::into_text(Some(content)))
}

fn part(posted: PostedPart, at: &str) -> Result<Part, ApiError> {
    let PostedPart { kind, text, refusal, image_url, detail, filename, file_data, file_id, .. } =
        posted;
    let file = posted.file.unwrap_or(PostedFile { filename, file_data, file_id });
    let missing = |field| ApiError::invalid(at, format!("missing field `{field}`"));
    let by_url = || ApiError::unsupported(at, "fetching URLs; send a base64 data: URL");
    if file.file_id.is_some() {
        return Err(ApiError::unsupported(at, "`file_id`; send a base64 data: URL"));
    } else if posted.file_url.is_some() {
        return Err(by_url());
    }
    match &*kind {
        "text" | "input_text" | "output_text" => {
            Ok(Part::Text { text: text.ok_or_else(|| missing("text"))? })
        }
        "refusal" => Ok(Part::Text { text: refusal.ok_or_else(|| missing("refusal"))? }),
        "image_url" | "input_image" => {
            let image = image_url.ok_or_else(|| missing("image_url"))?;
            let image = match image.get().starts_with('"') {
                true => json::read(image).map(|url| ImageUrl { url, detail }),
                false => json::read(image),
            };
            let image_url: ImageUrl = image.map_err(|why| ApiError::invalid(at, why))?;
            image_url
                .url
                .starts_with("data:")
                .then_some(Part::ImageUrl { image_url })
                .ok_or_else(by_url)
        }
        "file" | "input_file" => {
            let mut data = file.file_data.ok_or_else(|| missing("file_data"))?;
            if !data.starts_with("data:") {
                data.insert_str(0, "data:application/octet-stream;base64,");
            }
            Ok(Part::File { file: File::new(file.filename, data) })
        }
        other => Err(ApiError::unsupported_type(at, "content", other)),
    }
}

pub(super) fn is_blank(content: &Content) -> bool {
    matches!(content, Content::Text(text) if text.trim().is_empty())
}
