//! A file of any type that a user has attached, and that the gateway has saved in the project.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use super::{
    ContentError, DIGEST_PREFIX, File, ImageUrl, MAX_IMAGE_BYTES, Part, file, image_type,
    split_data_url,
};

/// A longer text is left for the agent's tools to read.
const MAX_SHOWN_TEXT_BYTES: u64 = 32 * 1024;

/// An attachment that is saved in the project.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Upload {
    /// From the project's top.
    pub path: String,
    /// The name that the user gave it.
    pub filename: String,
    pub media_type: String,
    /// In bytes.
    pub size: u64,
    /// A base64 `data:` URL. If only the project has the file: `sha256:` and the hash of its base64.
    pub data: String,
    /// As for an `image_url`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

impl Upload {
    pub fn has_data(&self) -> bool {
        !self.data.starts_with(DIGEST_PREFIX)
    }

    pub fn base64(&self) -> Result<&str, ContentError> {
        split_data_url(&self.data).map(|(_, data)| data).ok_or(ContentError::FileNotDataUrl)
    }

    pub fn decode(&self) -> Result<Vec<u8>, ContentError> {
        STANDARD.decode(self.base64()?).map_err(ContentError::FileNotBase64)
    }

    /// Tells a model where the file is.
    pub fn note(&self) -> String {
        let Self { path, media_type, size, .. } = self;
        format!(
            "<SYSTEM>The user attached a file ({media_type}, {size} bytes). \
             It is saved in the project as: {path}</SYSTEM>"
        )
    }

    /// Its type, if it is an image that a model can be shown.
    pub fn image_type(&self) -> Option<&'static str> {
        let data = self.base64().ok().filter(|_| self.size <= MAX_IMAGE_BYTES as u64)?;
        image_type(&STANDARD.decode(data.get(..32).unwrap_or(data)).ok()?)
    }

    pub fn is_pdf(&self) -> bool {
        self.base64().is_ok_and(|data| file::check_header(data).is_ok())
    }

    /// What a model can be shown of it: an image, a PDF or a short text. Its bytes say which, since
    /// browsers label even a CSV file in many ways.
    pub fn for_model(&self) -> Option<Part> {
        if let Some(kind) = self.image_type() {
            let image = ImageUrl::new(kind, self.base64().ok()?);
            return Some(Part::ImageUrl {
                image_url: ImageUrl { detail: self.detail.clone(), ..image },
            });
        }
        if self.is_pdf() {
            let name = &self.filename[..self.filename.floor_char_boundary(file::MAX_NAME_BYTES)];
            let file = File::new(Some(name.into()), self.data.clone()).labelled().ok()?;
            return Some(Part::File { file });
        }
        (self.size <= MAX_SHOWN_TEXT_BYTES).then_some(())?;
        let text = String::from_utf8(self.decode().ok()?).ok()?;
        let text = text.trim_start_matches('\u{feff}');
        let is_text = !text.trim().is_empty() && !text.contains('\0');
        is_text.then(|| Part::Text { text: format!("<file>\n{text}\n</file>") })
    }
}
