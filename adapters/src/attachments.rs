//! What becomes of the files that come with a question.
//!
//! A codec reads each as an upload that has no path, since the profile is not known yet. Without
//! `files` it then has to be an image or a PDF. With `files`, the gateway saves it and gives it its path.

use std::collections::HashMap;

use bytes::Bytes;
use jangate_protocol::content::{
    Content, ContentError, DIGEST_PREFIX, File, ImageUrl, MAX_IMAGES, MAX_MESSAGE_IMAGE_BYTES,
    PDF_TYPE, Part, Upload, digest,
};
use jangate_protocol::json::encoded_len;

use crate::chat::MAX_MESSAGE_BYTES;

const MAX_PER_MESSAGE: usize = 100;
/// A file up to this size stays in its thread even if no model reads it, so a frontend can show it whole.
const SMALL_FILE_BYTES: u64 = 256 * 1024;
const MAX_TYPE_BYTES: usize = 255;
const MAX_NAME_BYTES: usize = 1024;
/// Room in a message for the path that an upload gets later.
const PATH_BYTES: usize = 1024;
const NEEDS_FILES: &str = "other types need a profile with files = true";

#[derive(Clone, Copy)]
pub struct AttachmentLimits {
    /// `limits.max_file`, or `None` if the profile has no `files`.
    pub max_file: Option<usize>,
    pub max_question_bytes: usize,
}

/// An attachment that the gateway has yet to save.
pub struct Unsaved {
    pub name: String,
    pub bytes: Bytes,
    digest: String,
}

/// Where attachments are saved.
#[derive(Default)]
pub struct Paths {
    /// By digest and name.
    new: HashMap<(String, String), String>,
    /// The path and size of each that the thread has, by digest, for a post that lacks its data.
    in_thread: HashMap<String, (String, u64)>,
}

impl Paths {
    pub fn add(&mut self, file: Unsaved, path: String) {
        self.new.insert((file.digest, file.name), path);
    }

    pub(crate) fn add_from_thread(&mut self, upload: &Upload) {
        self.in_thread.insert(digest(&upload.data), (upload.path.clone(), upload.size));
    }

    pub(crate) fn thread_has(&self, digest: &str) -> bool {
        self.in_thread.contains_key(digest)
    }

    /// Gives each upload its path.
    pub(crate) fn fill_in(&self, content: &mut Content) -> Result<(), String> {
        for upload in without_path(content) {
            let key = (digest(&upload.data), upload.filename.clone());
            let new = self.new.get(&key).map(|path| (path.clone(), upload.size));
            (upload.path, upload.size) =
                new.or_else(|| self.in_thread.get(&key.0).cloned()).ok_or_else(|| {
                    format!(
                        "the attachment `{:.100}` came without its data, or is over limits.max_history",
                        key.1
                    )
                })?;
        }
        Ok(())
    }
}

/// A posted file. `label` is the type that the frontend gave it, and may be empty or end in `*`.
pub(crate) fn posted(label: &str, filename: Option<String>, url: String) -> Part {
    Part::Upload { upload: Box::new(upload(label, filename, url)) }
}

fn upload(label: &str, filename: Option<String>, data: String) -> Upload {
    let (path, filename) = (String::new(), filename.unwrap_or_default());
    Upload { path, filename, media_type: label.into(), size: 0, data, detail: None }
}

fn parts(content: &mut Content) -> &mut [Part] {
    if let Content::Parts(parts) = content { parts } else { &mut [] }
}

fn without_path(content: &mut Content) -> impl Iterator<Item = &mut Upload> {
    parts(content).iter_mut().filter_map(|part| match part {
        Part::Upload { upload } if upload.path.is_empty() => Some(&mut **upload),
        _ => None,
    })
}

impl AttachmentLimits {
    /// Makes a question fit for a runtime, once it has the paths of the files that this returns.
    pub(crate) fn accept(&self, content: &mut Content) -> Result<Vec<Unsaved>, String> {
        let max_bytes = self.max_question_bytes.min(MAX_MESSAGE_BYTES);
        let unsaved = match self.max_file {
            Some(max_file) => take_files(content, max_file, max_bytes)?,
            None => keep_images_and_pdfs(content).map(|()| Vec::new())?,
        };
        match content.check_as_input() {
            Err(why @ (ContentError::NotPdf | ContentError::UnknownImageType)) => {
                Err(format!("{why}; {NEEDS_FILES}"))
            }
            checked => checked.map(|()| unsaved).map_err(|why| why.to_string()),
        }
    }
}

/// Makes each posted file an image or a PDF. Its bytes say which, or else the type that it was given.
pub(crate) fn keep_images_and_pdfs(content: &mut Content) -> Result<(), String> {
    for part in parts(content) {
        let Part::Upload { upload } = part else { continue };
        if !upload.path.is_empty() {
            continue;
        }
        let (is_pdf, label) = (upload.is_pdf(), &upload.media_type);
        let image_url = ImageUrl { url: std::mem::take(&mut upload.data), detail: None };
        let is_image = image_url.split().is_ok();
        *part = if is_pdf || !is_image && label.eq_ignore_ascii_case(PDF_TYPE) {
            Part::File { file: File::new(Some(upload.filename.clone()), image_url.url) }
        } else if is_image
            || label.starts_with("image/")
            || image_url.url.starts_with(DIGEST_PREFIX)
        {
            Part::ImageUrl { image_url }
        } else {
            return Err(format!(
                "a file of the type `{label:.100}` cannot be sent; only images and PDFs can; {NEEDS_FILES}"
            ));
        };
    }
    Ok(())
}

/// Makes each attachment an upload, and takes out its bytes. The message keeps a copy of those that
/// a model can read or that are small, as far as its caps allow.
fn take_files(
    content: &mut Content,
    max_file: usize,
    max_bytes: usize,
) -> Result<Vec<Unsaved>, String> {
    let count = content.attachments().count();
    if count > MAX_PER_MESSAGE {
        return Err(format!("{count} attachments are over the limit of {MAX_PER_MESSAGE}"));
    }
    parts(content).iter_mut().for_each(make_upload);
    without_path(content).for_each(settle_type_and_name);
    let data: usize = without_path(content).map(|it| it.data.len()).sum();
    let mut room = max_bytes.saturating_sub(encoded_len(content) - data + count * PATH_BYTES);
    let (mut kept, mut kept_bytes, mut unsaved) = (0, 0, Vec::new());
    for upload in without_path(content).filter(|it| it.has_data()) {
        let name = upload.filename.clone();
        let bytes = upload.decode().map_err(|why| format!("`{name:.100}`: {why}"))?;
        let (size, digest) = (bytes.len(), digest(&upload.data));
        if size > max_file {
            return Err(format!(
                "`{name:.100}` has {size} bytes, over the {max_file} of limits.max_file"
            ));
        }
        upload.size = size as u64;
        let is_wanted =
            upload.size <= SMALL_FILE_BYTES || upload.image_type().is_some() || upload.is_pdf();
        let fits = kept < MAX_IMAGES
            && kept_bytes + size <= MAX_MESSAGE_IMAGE_BYTES
            && upload.data.len() <= room;
        if is_wanted && fits {
            (kept, kept_bytes, room) = (kept + 1, kept_bytes + size, room - upload.data.len());
        } else {
            upload.data = digest.clone();
        }
        unsaved.push(Unsaved { name, bytes: bytes.into(), digest });
    }
    Ok(unsaved)
}

/// A run's input has images and files in the runtime's own form.
fn make_upload(part: &mut Part) {
    let upload = match part {
        Part::ImageUrl { image_url: ImageUrl { url, detail } } => {
            Upload { detail: detail.take(), ..upload("", None, std::mem::take(url)) }
        }
        Part::File { file } => {
            upload("", file.given_name().map(Into::into), std::mem::take(&mut file.file_data))
        }
        Part::Text { .. } | Part::Upload { .. } => return,
    };
    *part = Part::Upload { upload: Box::new(upload) };
}

fn settle_type_and_name(upload: &mut Upload) {
    let is_type = |label: &&str| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/+-._".contains(&byte);
        label.len() <= MAX_TYPE_BYTES && label.contains('/') && label.bytes().all(is_plain)
    };
    let of_bytes = upload.image_type().or(upload.is_pdf().then_some(PDF_TYPE));
    let labels = [Some(&*upload.media_type), upload.data.strip_prefix("data:")];
    let labels = labels.map(|it| it?.split([';', ',']).next().filter(is_type));
    let media_type = of_bytes.or(labels[0]).or(labels[1]).unwrap_or("application/octet-stream");
    upload.media_type = media_type.to_owned();

    upload.filename.truncate(upload.filename.floor_char_boundary(MAX_NAME_BYTES));
    if upload.filename.trim().is_empty() {
        upload.filename = match upload.media_type.rsplit('/').next().unwrap_or_default() {
            "plain" => "attachment.txt".into(),
            kind if kind.len() <= 4 => format!("attachment.{kind}"),
            _ => "attachment".into(),
        };
    }
}

/// For a runtime that knows no uploads: each becomes its note, and its text or image.
pub(crate) fn spell_out(content: &mut Content) {
    let Content::Parts(parts) = content else { return };
    for part in std::mem::take(parts) {
        match part {
            Part::Upload { upload } => {
                parts.push(Part::Text { text: upload.note() });
                parts.extend(upload.for_model().filter(|it| !matches!(it, Part::File { .. })));
            }
            other => parts.push(other),
        }
    }
}
