//! Text, images, PDFs and uploads, and the caps that every message and tool result is held to.

mod file;
mod upload;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::file::{File, PDF_TYPE, estimated_pdf_tokens};
pub use self::upload::Upload;
use crate::jsonrpc::RpcError;

pub const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
/// PDFs count as images for this cap, and for [`MAX_MESSAGE_IMAGE_BYTES`].
pub const MAX_IMAGES: usize = 8;
pub const MAX_IMAGE_BYTES: usize = 5 * 1024 * 1024;
pub const MAX_MESSAGE_IMAGE_BYTES: usize = 10 * 1024 * 1024;
pub const MAX_ECHO_BYTES: usize = 4096;

/// Starts what stands for the `data:` URL of an attachment whose data is left out.
pub const DIGEST_PREFIX: &str = "sha256:";

/// How the text of a failed call's result begins.
pub const ERROR_PREFIX: &str = "ERROR: ";
/// How the result of a call that the user did not allow begins.
pub const DENIED: &str = "the user denied permission for this call";
const IMAGE_ONLY: &str = "(image)";
const PDF_ONLY: &str = "(PDF)";

/// The text of a `tool_result` event, without what Jan's wire puts before an error.
pub fn result_text(mut content: String, is_error: bool) -> String {
    if is_error && content.starts_with(ERROR_PREFIX) {
        content.drain(..ERROR_PREFIX.len());
    }
    content
}

/// Why content is refused.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ContentError {
    BlankInput,
    BlankParts,
    TooManyImages {
        count: usize,
    },
    ImageTooLarge {
        bytes: usize,
    },
    /// The images and PDFs of one message are too large together.
    ImagesTooLarge {
        bytes: usize,
    },
    NotDataUrl,
    UnknownImageType,
    NotBase64(base64::DecodeError),
    EmptyImage,
    FileNotDataUrl,
    FileNotBase64(base64::DecodeError),
    NotPdf,
    BadFilename,
}

impl std::fmt::Display for ContentError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::BlankInput => f.write_str("input must not be blank"),
            Self::BlankParts => f.write_str("content parts need non-blank text, an image or a PDF"),
            Self::TooManyImages { count } => {
                write!(f, "{count} images and PDFs are over the limit of {MAX_IMAGES}")
            }
            Self::ImageTooLarge { bytes } => {
                write!(f, "an image of {bytes} bytes is over the limit of {MAX_IMAGE_BYTES}")
            }
            Self::ImagesTooLarge { bytes } => write!(
                f,
                "the images and PDFs total {bytes} bytes, over the limit of {MAX_MESSAGE_IMAGE_BYTES}"
            ),
            Self::NotDataUrl => f.write_str("an image must be a base64 data: URL"),
            Self::UnknownImageType => {
                write!(f, "an image's type must be one of {}", IMAGE_TYPES.join(", "))
            }
            Self::NotBase64(error) => write!(f, "an image is not base64: {error}"),
            Self::EmptyImage => f.write_str("an image has no data"),
            Self::FileNotDataUrl => f.write_str("a file must be a base64 data: URL"),
            Self::FileNotBase64(error) => write!(f, "a file is not base64: {error}"),
            Self::NotPdf => f.write_str("a file must be a PDF, and this one has no %PDF- header"),
            Self::BadFilename => {
                write!(f, "a filename is 1 to {} bytes, and not blank", file::MAX_NAME_BYTES)
            }
        }
    }
}

impl std::error::Error for ContentError {}

impl From<ContentError> for RpcError {
    fn from(error: ContentError) -> Self {
        Self::invalid_params(error.to_string())
    }
}

/// The caps, as the handshake announces them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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

#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged)]
pub enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    Text { text: String },
    ImageUrl { image_url: ImageUrl },
    File { file: File },
    Upload { upload: Box<Upload> },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ImageUrl {
    /// A base64 `data:` URL.
    pub url: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

// Not derived: for these enums serde would first build a tree, at many times the JSON's size.
impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Content;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a string or an array of content parts")
            }

            fn visit_str<E>(self, text: &str) -> Result<Content, E> {
                Ok(text.into())
            }

            fn visit_string<E>(self, text: String) -> Result<Content, E> {
                Ok(Content::Text(text))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, parts: A) -> Result<Content, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(parts)).map(Content::Parts)
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

impl<'de> Deserialize<'de> for Part {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Type {
            Text,
            ImageUrl,
            File,
            Upload,
        }
        #[derive(Deserialize)]
        #[serde(expecting = "a content part")]
        struct Fields {
            r#type: Type,
            text: Option<String>,
            image_url: Option<ImageUrl>,
            file: Option<File>,
            upload: Option<Box<Upload>>,
        }
        match Fields::deserialize(deserializer)? {
            Fields { r#type: Type::Text, text: Some(text), .. } => Ok(Self::Text { text }),
            Fields { r#type: Type::ImageUrl, image_url: Some(image_url), .. } => {
                Ok(Self::ImageUrl { image_url })
            }
            Fields { r#type: Type::File, file: Some(file), .. } => Ok(Self::File { file }),
            Fields { r#type: Type::Upload, upload: Some(upload), .. } => {
                Ok(Self::Upload { upload })
            }
            Fields { r#type: Type::Upload, .. } => Err(de::Error::missing_field("upload")),
            Fields { r#type: Type::File, .. } => Err(de::Error::missing_field("file")),
            Fields { r#type: Type::Text, .. } => Err(de::Error::missing_field("text")),
            Fields { r#type: Type::ImageUrl, .. } => Err(de::Error::missing_field("image_url")),
        }
    }
}

impl Part {
    /// The `data:` URL of an attachment, or its [`digest`].
    pub fn url(&self) -> Option<&str> {
        match self {
            Self::Text { .. } => None,
            Self::ImageUrl { image_url } => Some(&image_url.url),
            Self::File { file } => Some(&file.file_data),
            Self::Upload { upload } => Some(&upload.data),
        }
    }

    pub fn url_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Text { .. } => None,
            Self::ImageUrl { image_url } => Some(&mut image_url.url),
            Self::File { file } => Some(&mut file.file_data),
            Self::Upload { upload } => Some(&mut upload.data),
        }
    }
}

/// `sha256:` and the hash of a `data:` URL's base64. It identifies the data, whatever type the URL names.
pub fn digest(url: &str) -> String {
    if url.starts_with(DIGEST_PREFIX) {
        return url.into();
    }
    let data = url.split_once(',').map_or(url, |(_, data)| data);
    format!("{DIGEST_PREFIX}{}", hex::encode(Sha256::digest(data)))
}

/// The type that a base64 `data:` URL names, and its base64.
fn split_data_url(url: &str) -> Option<(&str, &str)> {
    url.strip_prefix("data:")?.split_once(";base64,")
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
                    _ => None,
                });
                texts.collect::<Vec<_>>().join("\n")
            }
        }
    }

    pub fn first_text_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Text(text) => Some(text),
            Self::Parts(parts) => parts.iter_mut().find_map(|part| match part {
                Part::Text { text } => Some(text),
                _ => None,
            }),
        }
    }

    /// Its text, or a word for its attachments if it has nothing else.
    pub fn plain(&self) -> String {
        match self.text() {
            text if text.is_empty() && self.images().next().is_some() => IMAGE_ONLY.into(),
            text if text.is_empty() && self.files().next().is_some() => PDF_ONLY.into(),
            text if text.is_empty() => {
                self.uploads().map(|it| &*it.filename).collect::<Vec<_>>().join(", ")
            }
            text => text,
        }
    }

    pub fn bytes(&self) -> usize {
        let of_part = |part: &Part| match part {
            Part::Text { text } => text.len(),
            Part::ImageUrl { image_url } => image_url.url.len(),
            Part::File { file } => file.filename.len() + file.file_data.len(),
            Part::Upload { upload: it } => {
                it.path.len() + it.filename.len() + it.media_type.len() + it.data.len()
            }
        };
        match self {
            Self::Text(text) => text.len(),
            Self::Parts(parts) => parts.iter().map(of_part).sum(),
        }
    }

    pub fn into_parts(self) -> Vec<Part> {
        match self {
            Self::Text(text) => vec![Part::Text { text }],
            Self::Parts(parts) => parts,
        }
    }

    /// Its images, PDFs and uploads.
    pub fn attachments(&self) -> impl Iterator<Item = &Part> {
        let parts = match self {
            Self::Text(_) => &[][..],
            Self::Parts(parts) => parts,
        };
        parts.iter().filter(|part| !matches!(part, Part::Text { .. }))
    }

    pub fn images(&self) -> impl Iterator<Item = &ImageUrl> {
        self.attachments().filter_map(|part| match part {
            Part::ImageUrl { image_url } => Some(image_url),
            _ => None,
        })
    }

    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.attachments().filter_map(|part| match part {
            Part::File { file } => Some(file),
            _ => None,
        })
    }

    pub fn uploads(&self) -> impl Iterator<Item = &Upload> {
        self.attachments().filter_map(|part| match part {
            Part::Upload { upload } => Some(&**upload),
            _ => None,
        })
    }

    /// Checks a user's message, which may not be blank.
    pub fn check_as_input(&self) -> Result<(), ContentError> {
        match self {
            Self::Text(text) if text.trim().is_empty() => Err(ContentError::BlankInput),
            _ => self.check_parts(),
        }
    }

    /// Checks a parts array against the caps. A plain string always passes.
    pub fn check_parts(&self) -> Result<(), ContentError> {
        if matches!(self, Self::Text(_)) {
            return Ok(());
        }
        let count = self.attachments().count();
        if count == 0 && self.text().trim().is_empty() {
            return Err(ContentError::BlankParts);
        }
        let count = count - self.uploads().filter(|it| !it.has_data()).count();
        if count > MAX_IMAGES {
            return Err(ContentError::TooManyImages { count });
        }
        let mut total = 0;
        for image in self.images() {
            total += image.decode()?.bytes.len();
        }
        for file in self.files() {
            total += file.decode()?.len();
        }
        for upload in self.uploads().filter(|it| it.has_data()) {
            total += upload.decode()?.len();
        }
        if total > MAX_MESSAGE_IMAGE_BYTES {
            return Err(ContentError::ImagesTooLarge { bytes: total });
        }
        Ok(())
    }
}

#[derive(Debug)]
pub struct Image {
    pub mime_type: &'static str,
    pub bytes: Vec<u8>,
}

/// Which of [`IMAGE_TYPES`] a file that starts with these bytes is.
pub fn image_type(start: &[u8]) -> Option<&'static str> {
    match imagesize::image_type(start).ok()? {
        imagesize::ImageType::Png => Some("image/png"),
        imagesize::ImageType::Jpeg => Some("image/jpeg"),
        imagesize::ImageType::Gif => Some("image/gif"),
        imagesize::ImageType::Webp => Some("image/webp"),
        _ => None,
    }
}

impl ImageUrl {
    pub fn new(mime_type: &str, base64: &str) -> Self {
        Self { url: format!("data:{mime_type};base64,{base64}"), detail: None }
    }

    /// The image's type and its base64, without a copy. The type that the URL names is often
    /// wrong, so it is used only if the first bytes are of no known type.
    pub fn split(&self) -> Result<(&'static str, &str), ContentError> {
        let (label, data) = split_data_url(&self.url).ok_or(ContentError::NotDataUrl)?;
        let start = STANDARD.decode(data.get(..32).unwrap_or(data)).unwrap_or_default();
        let mime_type = image_type(&start)
            .or_else(|| IMAGE_TYPES.into_iter().find(|known| known.eq_ignore_ascii_case(label)))
            .ok_or(ContentError::UnknownImageType)?;
        Ok((mime_type, data))
    }

    /// In pixels. `None` if the image does not say.
    pub fn longest_side(&self) -> Option<usize> {
        let size = imagesize::blob_size(&self.decode().ok()?.bytes).ok()?;
        Some(size.width.max(size.height))
    }

    pub fn decode(&self) -> Result<Image, ContentError> {
        let (mime_type, data) = self.split()?;
        let bytes = STANDARD.decode(data).map_err(ContentError::NotBase64)?;
        match bytes.len() {
            0 => Err(ContentError::EmptyImage),
            len if len > MAX_IMAGE_BYTES => Err(ContentError::ImageTooLarge { bytes: len }),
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
        assert!(images(&[1; 9]).check_parts().unwrap_err().to_string().contains("9 images"));
        assert!(
            images(&[max + 1])
                .check_parts()
                .unwrap_err()
                .to_string()
                .contains("an image of 5242881")
        );
        assert!(
            images(&[max, max, 1])
                .check_parts()
                .unwrap_err()
                .to_string()
                .contains("total 10485761")
        );
    }

    #[test]
    fn the_type_comes_from_the_bytes() {
        let png = STANDARD.encode(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR");
        for label in ["image/jpeg", "image/jpg", "application/octet-stream", ""] {
            assert_eq!(ImageUrl::new(label, &png).decode().unwrap().mime_type, "image/png");
        }
    }

    #[test]
    fn only_base64_data_urls_of_known_types_are_images() {
        for (url, cause) in [
            ("https://example.com/a.png", "data: URL"),
            ("data:image/png,raw", "data: URL"),
            ("data:image/svg+xml;base64,AAAA", "type must be"),
            ("data:image/png;base64,!!", "not base64"),
            // Browsers accept these, but the URL is sent to providers as it is.
            ("data:image/png;base64,AA AA", "not base64"),
            ("data:image/png;base64,AA%41A", "not base64"),
            ("data:image/png;base64,AAAA#top", "not base64"),
            ("data:image/png;base64,AAA", "not base64"),
            ("data:image/png;base64,", "no data"),
        ] {
            let error =
                ImageUrl { url: url.into(), detail: None }.decode().unwrap_err().to_string();
            assert!(error.contains(cause), "{url}: {error}");
        }
    }
}
