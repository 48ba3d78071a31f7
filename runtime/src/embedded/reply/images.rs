//! Tells the user of the images that a model with `images = false` is not sent.

use jangate_protocol::event::Event;

use super::Asker;

impl Asker<'_> {
    pub(super) async fn tell_of_withheld_images(&self) {
        if self.model.settings.takes_images() {
            return;
        }
        let what = match self.history(|it| it.images_new_to(&self.model.name())) {
            0 => return,
            1 => "an image".to_owned(),
            count => format!("{count} images"),
        };
        let model = self.model;
        let text = format!(
            "{model} takes no images, so the conversation was sent without {what}. The thread keeps all of it."
        );
        self.worker.events.emit(Event::Notice { text }).await;
    }
}
