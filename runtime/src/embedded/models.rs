//! The models that a turn may ask: the session's, and then its fallbacks.

use jangate_config::Providers;
use jangate_protocol::settings::SessionSettings;

use super::settings;
use crate::provider::Model;

/// In the order of trying. Never empty, and no model is here twice.
pub(super) struct Models(Vec<Model>);

impl Models {
    /// Each has its own settings, under the client's. A fallback's own fallbacks do not count.
    pub(super) fn new(first: Model, providers: &Providers, client: SessionSettings) -> Self {
        let names = providers.fallbacks_of(&first.provider, &first.id);
        let mut all = vec![first];
        // The config has refused any name that no provider serves.
        for model in names.iter().filter_map(|name| Model::find(providers, name).ok()) {
            if all.iter().all(|it| it.name() != model.name()) {
                all.push(model);
            }
        }
        all.iter_mut().for_each(|model| settings::apply(client, &mut model.settings));
        Self(all)
    }

    pub(super) fn all(&self) -> &[Model] {
        &self.0
    }

    /// The place in [`Self::all`] of the model with this [`Model::name`].
    pub(super) fn place_of(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|it| it.name() == name)
    }
}
