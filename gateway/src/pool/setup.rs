//! What the pool takes from a config: checked first, and then in force until the next reload.

use std::collections::BTreeMap;
use std::sync::Arc;

use jangate_config::{Aliases, Config, ConfigError, Profile};
use jangate_os::Trials;
use jangate_protocol::rpc::Capabilities;

use super::Pool;
use super::capacity::max_children;
use super::sandbox::ProfileSandbox;
use super::spec::ChildSpec;
use super::users::{StoragePlan, UserFolders};

/// A config whose commands and limits have been checked. Making one writes nothing.
pub(crate) struct PoolPlan {
    specs: Vec<ChildSpec>,
    max: usize,
}

impl PoolPlan {
    /// Blocks.
    pub(crate) fn new(config: &Config) -> Result<Self, ConfigError> {
        let trials = Trials::default();
        let specs =
            config.profiles.values().map(|profile| ChildSpec::new(profile, config, &trials));
        Ok(Self { specs: specs.collect::<Result<_, _>>()?, max: max_children(config)? })
    }

    /// By profile, a sentence on what confines its tools.
    pub(crate) fn sandboxes(&self) -> BTreeMap<String, String> {
        let describe = |it: &ChildSpec| {
            Some((
                it.profile.name.clone(),
                ProfileSandbox::describe(it.sandbox.as_ref(), &it.profile)?,
            ))
        };
        self.specs.iter().filter_map(describe).collect()
    }

    /// Keeps what is known of each unchanged command, until a new child of it has answered.
    pub(crate) fn keep_capabilities(&mut self, running: &Pool) {
        for spec in &mut self.specs {
            if let Some(earlier) = running.profile(&spec.profile.name) {
                spec.assume_capabilities_of(&earlier.spec);
            }
        }
    }

    /// Records the storages on disk, and gives each profile its own. Blocks.
    pub(crate) fn commit(
        self,
        storages: StoragePlan,
        config: &Config,
    ) -> Result<PoolSetup, ConfigError> {
        let aliases = Arc::new(Aliases::new(&config.auth.issuers));
        let folders = storages.commit(config)?.into_iter();
        for (profile, sandbox) in self.sandboxes() {
            tracing::info!(profile, "sandbox: {sandbox}");
        }
        let storages: BTreeMap<_, _> =
            folders.map(|(name, path)| (name, UserFolders::new(&path, aliases.clone()))).collect();
        let profiles = self.specs.into_iter().map(|spec| {
            let users = storages[&spec.profile.storage.name].clone();
            (spec.profile.name.clone(), Arc::new(PooledProfile { spec, users }))
        });
        let profiles = profiles.collect();
        Ok(PoolSetup { profiles, storages, warm: config.pool.warm, max: self.max })
    }
}

pub(crate) struct PoolSetup {
    pub(super) profiles: BTreeMap<String, Arc<PooledProfile>>,
    /// By name. It includes those that no profile uses any more.
    pub(crate) storages: BTreeMap<String, UserFolders>,
    pub(super) warm: usize,
    pub(super) max: usize,
}

/// One version of a profile. Each reload makes a new one, and a lease keeps the one it began with.
///
/// A lease takes its policy, its child and its folders from the same value, so that a reload
/// during admission cannot give it parts of two versions.
pub(crate) struct PooledProfile {
    pub(super) spec: ChildSpec,
    pub(crate) users: UserFolders,
}

impl PooledProfile {
    pub(crate) fn profile(&self) -> &Arc<Profile> {
        &self.spec.profile
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        self.spec.capabilities()
    }

    pub(crate) fn interrupt_grace(&self) -> std::time::Duration {
        self.spec.pool.interrupt_grace
    }

    pub(crate) fn max_child_line(&self) -> usize {
        self.spec.max_line
    }
}

/// The profile's name, which all its versions share.
impl AsRef<str> for PooledProfile {
    fn as_ref(&self) -> &str {
        &self.spec.profile.name
    }
}
