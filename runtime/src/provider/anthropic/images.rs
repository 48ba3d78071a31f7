//! Keeps a request within the API's limits on images, by leaving out the oldest.
//!
//! Each cut changes the start of the request, and so costs the provider's cache. So a cut goes down
//! to half of the limit, and depends only on the messages before it: later requests repeat it.

use jangate_protocol::content::{Content, ImageUrl, Part};
use jangate_protocol::event::Message;

/// The API takes 32 MB. The rest is for the tools, thinking and JSON's own bytes.
const MAX_BYTES: usize = 30_000_000;
/// A request with more images than this may have none that is large.
const MAX_IMAGES_IF_LARGE: usize = 20;
const LARGE_ABOVE_PIXELS: usize = 2000;
const LEFT_OUT: &str =
    "(An older image is left out here, because a request can hold only so many.)";

#[derive(Clone, Copy)]
struct Image {
    bytes: usize,
    is_large: bool,
}

pub(super) fn keep_within_limits(messages: &mut [Message], max_images: usize) {
    let count = messages.iter_mut().flat_map(image_parts).count();
    // Measuring an image means decoding it, so that is done only where it can matter.
    let is_large = |image: &ImageUrl| {
        count > MAX_IMAGES_IF_LARGE
            && image.longest_side().is_some_and(|pixels| pixels > LARGE_ABOVE_PIXELS)
    };
    let mut window = Window { max_images, ..Window::default() };
    for message in messages.iter_mut() {
        let bytes = message.bytes();
        let images = image_parts(message).filter_map(|part| match part {
            Part::ImageUrl { image_url } => {
                Some(Image { bytes: image_url.url.len(), is_large: is_large(image_url) })
            }
            _ => None,
        });
        window.add_message(bytes, &images.collect::<Vec<_>>());
    }
    for part in messages.iter_mut().flat_map(image_parts).take(window.left_out) {
        *part = Part::Text { text: LEFT_OUT.into() };
    }
}

fn image_parts(message: &mut Message) -> impl Iterator<Item = &mut Part> {
    let parts = match message {
        Message::User { content: Content::Parts(parts) }
        | Message::Tool { content: Content::Parts(parts), .. } => &mut parts[..],
        _ => &mut [],
    };
    parts.iter_mut().filter(|part| matches!(part, Part::ImageUrl { .. }))
}

/// The images that are sent, as the conversation grows message by message.
#[derive(Default)]
struct Window {
    max_images: usize,
    images: Vec<Image>,
    /// How many of `images`, from the oldest, are not sent.
    left_out: usize,
    other_bytes: usize,
}

impl Window {
    fn add_message(&mut self, bytes: usize, images: &[Image]) {
        let older = self.images.len();
        self.images.extend(images);
        self.other_bytes += bytes - images.iter().map(|it| it.bytes).sum::<usize>();
        if self.fits(1) {
            return;
        }
        while self.left_out < older && !self.fits(2) {
            self.left_out += 1;
        }
    }

    /// Whether the images keep within the limits, each divided by `divisor`.
    fn fits(&self, divisor: usize) -> bool {
        let sent = &self.images[self.left_out..];
        let has_large = sent.iter().any(|it| it.is_large);
        let max_images = if has_large { MAX_IMAGES_IF_LARGE } else { self.max_images };
        let max_bytes = MAX_BYTES.saturating_sub(self.other_bytes);
        sent.len() <= max_images / divisor
            && sent.iter().map(|it| it.bytes).sum::<usize>() <= max_bytes / divisor
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many images are left out after each of `count` messages with one such image.
    fn cuts(count: usize, image: impl Fn(usize) -> Image) -> Vec<usize> {
        let mut window = Window { max_images: 100, ..Window::default() };
        let mut cuts: Vec<usize> = (0..count)
            .map(|index| {
                window.add_message(image(index).bytes + 10, &[image(index)]);
                assert!(window.fits(1) && window.left_out <= index);
                window.left_out
            })
            .collect();
        cuts.dedup();
        cuts
    }

    #[test]
    fn each_limit_is_kept_with_few_cuts() {
        let small = Image { bytes: 100, is_large: false };
        assert_eq!(cuts(100, |_| small), [0]);
        assert_eq!(cuts(200, |_| small), [0, 51, 102]);
        assert_eq!(cuts(40, |_| Image { is_large: true, ..small }), [0, 11, 22]);
        assert_eq!(cuts(40, |_| Image { bytes: 1_100_000, ..small }), [0, 15]);
        // Once the one large image is out, the lower limit no longer applies.
        assert_eq!(cuts(90, |index| Image { is_large: index == 2, ..small }), [0, 3]);
    }
}
