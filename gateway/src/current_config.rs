//! The config that is in force, which a reload replaces as a whole.

use std::sync::Arc;

use jangate_config::Config;
use tokio::sync::watch;

#[derive(Clone)]
pub(crate) struct CurrentConfig(watch::Receiver<Arc<Config>>);

impl CurrentConfig {
    /// Also returns the means to replace it, which only the server keeps.
    pub(crate) fn new(config: Arc<Config>) -> (watch::Sender<Arc<Config>>, Self) {
        let (replace, current) = watch::channel(config);
        (replace, Self(current))
    }

    /// For another crate, which cannot name this type.
    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<Config>> {
        self.0.clone()
    }

    /// A snapshot. Work that has to see one consistent config takes it once and keeps it.
    pub(crate) fn get(&self) -> Arc<Config> {
        self.0.borrow().clone()
    }
}
