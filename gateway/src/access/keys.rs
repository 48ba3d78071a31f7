//! The keys that tokens and links are checked with. A reload replaces them as a whole.

use std::sync::Arc;

use jangate_auth::{FileLinkKey, LocalKey, Verifier};
use jangate_config::{Aliases, Config, ConfigError};

use super::{Access, check_links};
use crate::cluster::Cluster;

pub(crate) struct Keys {
    pub(super) verifier: Verifier,
    /// `None` where no link signs anyone in.
    pub(super) for_links: Option<LocalKey>,
    /// `None` where nothing needs a local key.
    pub(super) for_files: Option<FileLinkKey>,
}

impl Keys {
    /// Adds the local key to the issuers' keys, and makes it first if there is none. Blocks.
    ///
    /// In a cluster that key comes from the secret that the node started with, like its peers'.
    pub(crate) fn new(
        issuers: Verifier,
        config: &Config,
        cluster: Option<&Cluster>,
    ) -> Result<Self, ConfigError> {
        let auth = &config.auth;
        let signs_tokens = auth.accepts_local_tokens() || auth.allows_acting();
        if !signs_tokens && !config.profiles.values().any(|profile| profile.files) {
            return Ok(Self { verifier: issuers, for_links: None, for_files: None });
        }
        let unusable = |why: String| config.origins.error("server.data_dir", why);
        let key = match cluster.filter(|_| config.cluster.is_on()) {
            Some(cluster) => cluster.local_key(),
            None => {
                LocalKey::open(&config.server.data_dir).map_err(|why| unusable(why.to_string()))?
            }
        };
        let mut verifier = issuers.with_act_as(&key, auth).map_err(unusable)?;
        if auth.accepts_local_tokens() {
            verifier = verifier.with_local_key(&key).map_err(unusable)?;
        }
        let takes_links = check_links(&config.server, auth, &config.cluster).is_ok();
        let for_files = Some(FileLinkKey::new(&key));
        Ok(Self { verifier, for_links: takes_links.then_some(key), for_files })
    }
}

impl Access {
    pub(super) fn keys(&self) -> Arc<Keys> {
        self.keys.borrow().clone()
    }

    /// Changes to the keys and issuers of a reloaded config. Open connections keep their tokens,
    /// except those of a back end that may no longer act, and API keys that the config now refuses.
    pub(crate) fn apply(&self, mut keys: Keys, config: &Config) {
        keys.verifier.keep_fetched_keys(&self.keys().verifier);
        // This also has every open connection check its token against the new config.
        self.revocations.set_aliases(Aliases::new(&config.auth.issuers));
        self.issuers.send_modify(|issuers| issuers.add(&config.auth));
        self.keys.send_replace(Arc::new(keys));
    }
}
