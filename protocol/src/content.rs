//! Text and image content, and the caps that every message and tool result is held to.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
pub const MAX_IMAGES: usize = 8;
pub const MAX_IMAGE_BYTES: usize = 5 * 1024 * 1024;
pub const MAX_MESSAGE_IMAGE_BYTES: usize = 10 * 1024 * 1024;
pub const MAX_ECHO_BYTES: usize = 4096;

/// How the text of a failed call's result begins.
pub const ERROR_PREFIX: &str = "ERROR: ";
/// What a saved thread holds as the result of a call that its turn did not outlast.
pub const UNANSWERED: &str = "ERROR: the turn was interrupted before this call was answered";
pub const IMAGE_ONLY: &str = "(image)";

/// The caps, as the handshake announces them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContentCaps {
    pub mime_types: Vec<String>,
    pub max_image_bytes: usize,
    pub max_message_image_bytes: usize,
    pub max_images: usize,
    pub max_line_bytes: usize,
    pub max_echo_bytes: usize,
}

impl Default for ContentCaps {
    fn default() -> Self {
        Self {
            mime_types: IMAGE_TYPES.map(String::from).into(),
            max_image_bytes: MAX_IMAGE_BYTES,
            max_message_image_bytes: MAX_MESSAGE_IMAGE_BYTES,
            max_images: MAX_IMAGES,
            max_line_bytes: crate::MAX_LINE_BYTES,
            max_echo_bytes: MAX_ECHO_BYTES,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    Text { text: String },
    ImageUrl { image_url: ImageUrl },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ImageUrl {
    /// A base64 `data:` URL.
    pub url: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

// By hand, because an untagged enum cannot say which part was wrong.
impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self::Text(text)),
            parts @ Value::Array(_) => {
                serde_path_to_error::deserialize(parts).map(Self::Parts).map_err(de::Error::custom)
            }
            _ => Err(de::Error::custom("expected a string or an array of content parts")),
        }
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl Content {
    /// The text parts, joined by line feeds.
    pub fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Parts(parts) => {
                let texts = parts.iter().filter_map(|part| match part {
                    Part::Text { text } => Some(text.as_str()),
                    Part::ImageUrl { .. } => None,
                });
                texts.collect::<Vec<_>>().join("\n")
            }
        }
    }

    /// Its text, or a word for its images if it has only those.
    pub fn plain(&self) -> String {
        match self.text() {
            text if text.is_empty() && self.images().next().is_some() => IMAGE_ONLY.into(),
            text => text,
        }
    }

    pub fn bytes(&self) -> usize {
        let of_part = |part: &Part| match part {
            Part::Text { text } => text.len(),
            Part::ImageUrl { image_url } => image_url.url.len(),
        };
        match self {
            Self::Text(text) => text.len(),
            Self::Parts(parts) => parts.iter().map(of_part).sum(),
        }
    }

    pub fn images(&self) -> impl Iterator<Item = &ImageUrl> {
        let parts = match self {
            Self::Text(_) => &[][..],
            Self::Parts(parts) => parts,
        };
        parts.iter().filter_map(|part| match part {
            Part::ImageUrl { image_url } => Some(image_url),
            Part::Text { .. } => None,
        })
    }

    /// Checks a user's message, which may not be blank.
    pub fn check_as_input(&self) -> Result<(), String> {
        match self {
            Self::Text(text) if text.trim().is_empty() => Err("input must not be blank".into()),
            _ => self.check_parts(),
        }
    }

    /// Checks a parts array against the caps. A plain string always passes.
    pub fn check_parts(&self) -> Result<(), String> {
        if matches!(self, Self::Text(_)) {
            return Ok(());
        }
        let count = self.images().count();
        if count == 0 && self.text().trim().is_empty() {
            return Err("content parts need non-blank text or an image".into());
        }
        if count > MAX_IMAGES {
            return Err(format!("{count} images are over the limit of {MAX_IMAGES}"));
        }
        let mut total = 0;
        for image in self.images() {
            total += image.decode()?.bytes.len();
        }
        if total > MAX_MESSAGE_IMAGE_BYTES {
            return Err(format!(
                "the images total {total} bytes, over the limit of {MAX_MESSAGE_IMAGE_BYTES}"
            ));
        }
        Ok(())
    }
}

#[derive(Debug)]
pub struct Image {
    pub mime_type: &'static str,
    pub bytes: Vec<u8>,
}

impl ImageUrl {
    pub fn decode(&self) -> Result<Image, String> {
        let (declared, data) = self
            .url
            .strip_prefix("data:")
            .and_then(|rest| rest.split_once(";base64,"))
            .ok_or("an image must be a base64 data: URL")?;
        let mime_type = IMAGE_TYPES
            .into_iter()
            .find(|known| known.eq_ignore_ascii_case(declared))
            .ok_or_else(|| format!("an image's type must be one of {}", IMAGE_TYPES.join(", ")))?;
        let bytes =
            STANDARD.decode(data).map_err(|error| format!("an image is not base64: {error}"))?;
        match bytes.len() {
            0 => Err("an image has no data".into()),
            len if len > MAX_IMAGE_BYTES => {
                Err(format!("an image of {len} bytes is over the limit of {MAX_IMAGE_BYTES}"))
            }
            _ => Ok(Image { mime_type, bytes }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn images(sizes: &[usize]) -> Content {
        let part = |size: &usize| {
            let url = format!("data:image/png;base64,{}", STANDARD.encode(vec![7; *size]));
            Part::ImageUrl { image_url: ImageUrl { url, detail: None } }
        };
        Content::Parts(sizes.iter().map(part).collect())
    }

    #[test]
    fn each_cap_admits_its_limit_and_refuses_one_more() {
        let max = MAX_IMAGE_BYTES;
        assert_eq!(images(&[1; 8]).check_parts(), Ok(()));
        assert_eq!(images(&[max, max]).check_parts(), Ok(()));
        assert!(images(&[1; 9]).check_parts().unwrap_err().contains("9 images"));
        assert!(images(&[max + 1]).check_parts().unwrap_err().contains("an image of 5242881"));
        assert!(images(&[max, max, 1]).check_parts().unwrap_err().contains("total 10485761"));
    }

    #[test]
    fn only_base64_data_urls_of_known_types_are_images() {
        for (url, cause) in [
            ("https://example.com/a.png", "data: URL"),
            ("data:image/png,raw", "data: URL"),
            ("data:image/svg+xml;base64,AAAA", "type must be"),
            ("data:image/png;base64,!!", "not base64"),
            ("data:image/png;base64,", "no data"),
        ] {
            let error = ImageUrl { url: url.into(), detail: None }.decode().unwrap_err();
            assert!(error.contains(cause), "{url}: {error}");
        }
    }
}
