//! The attachments of messages before the question.
//!
//! With `files`, a question can have any file, which is then saved. A history can hold only some, and
//! the caller sends them all again with each later request.

use jangate_protocol::content::{Content, File, MAX_IMAGES, MAX_MESSAGE_IMAGE_BYTES, Part, Upload};
use jangate_protocol::threads::{Role, ThreadMessage};

/// What a model can be shown of a file that is no PDF.
fn for_model(File { filename, file_data: data }: File) -> Option<Part> {
    let (size, (path, media_type, detail)) = (data.len() as u64 / 4 * 3, Default::default());
    Upload { path, filename, media_type, size, data, detail }.for_model()
}

fn is_other_file(part: &Part) -> bool {
    matches!(part, Part::File { file } if file.base64().is_err())
}

/// The files of the user's messages just before the question are as new as its own, so they go with it.
pub(super) fn move_new_files(earlier: &mut [ThreadMessage], question: &mut Content) {
    let start = earlier.iter().rposition(|it| it.role != Role::User).map_or(0, |at| at + 1);
    let mut moved = Vec::new();
    for message in &mut earlier[start..] {
        let Some(Content::Parts(parts)) = &mut message.content else { continue };
        for part in parts.iter_mut().filter(|it| is_other_file(it)) {
            moved.push(std::mem::replace(
                part,
                Part::Text { text: "(A file, which follows.)".into() },
            ));
        }
    }
    if !moved.is_empty() {
        moved.extend(std::mem::replace(question, "".into()).into_parts());
        *question = Content::Parts(moved);
    }
}

/// A user's message gets a note for each file that it cannot hold. A result's was never saved, so it is
/// left for the runtime to refuse, unless a model can read it.
pub(super) fn fit_for_history(ThreadMessage { role, content, .. }: &mut ThreadMessage) {
    let Some(Content::Parts(parts)) = content else { return };
    if *role != Role::User {
        for part in parts.iter_mut().filter(|it| is_other_file(it)) {
            if let Part::File { file } = part
                && let Some(shown) = for_model(file.clone())
            {
                *part = shown;
            }
        }
        return;
    }
    let (mut count, mut bytes) = (0, 0);
    let mut fits = |part: &Part| {
        let size = match part {
            Part::ImageUrl { image_url } => image_url.decode().map(|it| it.bytes.len()),
            Part::File { file } => file.decode().map(|it| it.len()),
            Part::Text { .. } | Part::Upload { .. } => return true,
        };
        let size =
            size.ok().filter(|size| count < MAX_IMAGES && bytes + size <= MAX_MESSAGE_IMAGE_BYTES);
        size.map(|size| (count, bytes) = (count + 1, bytes + size)).is_some()
    };
    for part in std::mem::take(parts) {
        if fits(&part) {
            parts.push(part);
            continue;
        }
        let name = if let Part::File { file } = &part {
            format!("The file `{:.255}`", file.filename)
        } else {
            "An image".into()
        };
        parts.push(Part::Text {
            text: format!("({name} was attached here. If it was saved, it is in uploads/.)"),
        });
        if let Part::File { file } = part {
            parts.extend(for_model(file).filter(&mut fits));
        }
    }
}
