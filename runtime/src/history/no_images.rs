//! For a model that is configured to take no images. They stay in the history.

use jangate_protocol::content::{Content, Part};
use jangate_protocol::event::Message;

use super::withhold::IMAGE_WITHHELD;
use super::{Entry, History, Prompt};

impl Prompt {
    /// Puts a few words in the place of each image.
    pub(crate) fn withhold_images(&mut self) {
        for message in &mut self.messages {
            let (Message::User { content } | Message::Tool { content, .. }) = message else {
                continue;
            };
            let Content::Parts(parts) = content else { continue };
            for part in parts.iter_mut().filter(|it| matches!(it, Part::ImageUrl { .. })) {
                *part = Part::Text { text: IMAGE_WITHHELD.into() };
            }
            // A model without vision may take no parts at all.
            if parts.iter().all(|it| matches!(it, Part::Text { .. })) {
                *content = Content::Text(content.text());
            }
        }
    }
}

impl History {
    /// How many images have come since `model` last answered.
    pub(crate) fn images_new_to(&self, model: &str) -> usize {
        let is_own = |it: &Entry| it.answer().is_some_and(|it| it.author.as_deref() == Some(model));
        let new = self.uncovered().iter().rev().take_while(|entry| !is_own(entry));
        let uploaded = |it: &Content| it.uploads().filter(|it| it.image_type().is_some()).count();
        new.filter_map(Entry::content).map(|it| it.images().count() + uploaded(it)).sum()
    }
}
