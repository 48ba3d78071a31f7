//! Turns settings into a config that the gateway can run on.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use crate::prices::PriceList;
use crate::{
    Audit, Auth, Budget, Cluster, ConfigError, DEFAULT_PROFILE, Environment, Limits, Log, Origins,
    Plan, Pool, Profile, Providers, Resume, Runs, Server, Settings, Store, Webhook, is_loopback,
    jan_file, provider_sources, webhooks,
};

#[derive(Debug, Clone)]
pub struct Config {
    pub server: Server,
    pub auth: Auth,
    pub pool: Pool,
    /// For a user's own, call [`Self::limits_for`].
    pub limits: Limits,
    pub tenant_limits: Budget,
    pub plans: BTreeMap<String, Plan>,
    pub resume: Resume,
    pub runs: Runs,
    pub log: Log,
    pub audit: Audit,
    pub store: Store,
    pub cluster: Cluster,
    pub webhooks: Vec<Webhook>,
    pub profiles: BTreeMap<String, Arc<Profile>>,
    /// The files and folders that no tool may read.
    pub private_paths: Vec<PathBuf>,
    /// Providers that were left out and keys that do nothing, for the operator to see.
    pub warnings: Vec<String>,
    /// Lets the gateway name a key's source in the errors that only it can find.
    pub origins: Origins,
}

impl Config {
    pub fn resolve(mut settings: Settings, env: &Environment) -> Result<Self, ConfigError> {
        if settings.profiles.is_empty() {
            settings.profiles.entry(DEFAULT_PROFILE.into()).or_default();
        }
        let mut errors = contradictions(&settings);
        let (profiles, mut warnings) = profiles(&settings, env).unwrap_or_else(|error| {
            errors.push(error);
            Default::default()
        });
        let webhooks = webhooks::resolve(&settings.webhooks, &settings.origins);
        let webhooks = webhooks.map_err(|error| errors.push(error)).unwrap_or_default();
        ConfigError::all(errors)?;
        warnings.extend(settings.auth.warning());
        warnings.extend(profiles.values().flat_map(|profile| profile.passed_keys(env)));
        let private_paths = private_paths(&settings, env);
        let Settings {
            server,
            auth,
            pool,
            limits,
            tenant_limits,
            plans,
            resume,
            runs,
            log,
            audit,
            store,
            cluster,
            origins,
            ..
        } = settings;
        let config = Self {
            server,
            auth,
            pool,
            limits,
            tenant_limits,
            plans,
            resume,
            runs,
            log,
            audit,
            store,
            cluster,
            webhooks,
            profiles,
            private_paths,
            warnings,
            origins,
        };
        config.check_prices().map(|()| config)
    }
}

type Profiles = BTreeMap<String, Arc<Profile>>;

/// Also returns warnings about the providers that were left out.
fn profiles(
    settings: &Settings,
    env: &Environment,
) -> Result<(Profiles, Vec<String>), ConfigError> {
    let Settings { server, origins, .. } = settings;
    let own = provider_sources::find(&settings.providers, env, origins)?;
    let may_import = own.by_name.is_empty() && server.use_jan_providers != Some(false);
    let Some(home) = env.home().filter(|_| may_import) else {
        return Ok((resolve_profiles(own, settings, env)?, Vec::new()));
    };
    let (imported, path) = (jan_file::import(home)?.providers, jan_file::path(home));
    let profiles = resolve_profiles(imported.clone(), settings, env)?;
    let mut used = profiles.values().flat_map(|profile| profile.providers.by_name.keys());
    let uses_them = used.any(|name| imported.by_name.contains_key(name));
    if uses_them && server.use_jan_providers.is_none() && may_serve_others(settings) {
        let why = format!(
            "no provider is set, and other people would spend your own keys in {}. Add a \
             [providers.NAME] table or set OPENAI_API_KEY; or set this key to true to share \
             yours, or to false to leave them alone",
            path.display()
        );
        return Err(origins.error("server.use_jan_providers", why));
    }
    let left_out = |why| format!("{}: {why}; this provider is left out", path.display());
    Ok((profiles, imported.skipped.iter().map(left_out).collect()))
}

fn resolve_profiles(
    found: Providers,
    Settings { server, models, profiles, limits, origins, .. }: &Settings,
    env: &Environment,
) -> Result<Profiles, ConfigError> {
    let mut found = provider_sources::with_google(found, env)?;
    let (mut resolved, mut errors) = (Profiles::new(), Vec::new());
    match server.prices_file.as_deref().map(PriceList::read).transpose() {
        Ok(list) => found.price_list = list.map(Arc::new),
        Err(why) => errors.push(origins.error("server.prices_file", why)),
    }
    errors.extend(found.add_model_tables(models, origins).err());
    for (name, profile) in profiles {
        match Profile::resolve(name, profile, &found, limits, env, origins) {
            Ok(profile) => drop(resolved.insert(name.clone(), Arc::new(profile))),
            Err(error) => errors.push(error),
        }
    }
    ConfigError::all(errors).map(|()| resolved)
}

fn may_serve_others(Settings { server, auth, .. }: &Settings) -> bool {
    !server.listen.ip().to_canonical().is_loopback()
        || !auth.issuers.is_empty()
        || server.public_url.as_ref().is_some_and(|url| !is_loopback(url.as_url()))
}

fn private_paths(settings: &Settings, env: &Environment) -> Vec<PathBuf> {
    let Settings { server, auth, providers, origins, .. } = settings;
    let mut paths = vec![server.data_dir.clone(), server.users_dir.clone()];
    paths.extend(origins.file.clone());
    paths.extend(settings.store.url_file.clone());
    paths.extend(settings.cluster.secret_file.clone());
    paths.extend(Some(settings.audit.file.clone()).filter(|file| file.is_absolute()));
    paths.extend(env.home().map(jan_file::path));
    paths.extend(auth.issuers.iter().filter_map(|issuer| issuer.secret_file.clone()));
    paths.extend(settings.webhooks.iter().map(|webhook| webhook.secret_file.clone()));
    paths.extend(providers.values().filter_map(|provider| provider.api_key_file.clone()));
    paths
}

fn contradictions(settings: &Settings) -> Vec<ConfigError> {
    let Settings { server, auth, pool, origins, .. } = settings;
    let mut errors = Vec::new();
    let mut refuse = |key: &str, why: &str| errors.push(origins.error(key, why));
    if pool.max == Some(0) {
        refuse("pool.max", "no client could connect; set it to 1 or more");
    }
    if server.allowed_hosts.iter().any(|host| host.contains(['/', ':', '*'])) {
        refuse("server.allowed_hosts", "list bare names, like \"agent.example.com\"");
    }
    if !auth.accepts_local_tokens() && auth.issuers.is_empty() {
        refuse("auth.local", "nobody could sign in; set it to true, or add [[auth.issuers]]");
    }
    if server.old_data_profile.as_ref().is_some_and(|it| !settings.profiles.contains_key(it)) {
        refuse("server.old_data_profile", "there is no such profile; name one, or remove the key");
    }
    if auth.max_pending == 0 {
        refuse("auth.max_pending", "no client could connect; set it to 1 or more");
    }
    if auth.keys_per_user == 0 {
        refuse("auth.keys_per_user", "no key could be made; set it to 1 or more");
    }
    for (name, Plan { scope, .. }) in &settings.plans {
        if scope.is_empty() || scope.contains(char::is_whitespace) {
            refuse(&format!("plans.{name}.scope"), "name one scope, without spaces");
        }
    }
    let of_tables =
        [settings.store.contradiction(), settings.cluster.contradiction(&settings.store)];
    of_tables.into_iter().flatten().for_each(|(key, why)| refuse(key, why));
    let mut seen = HashSet::new();
    for (index, issuer) in auth.issuers.iter().enumerate() {
        let key = format!("auth.issuers[{index}]");
        if !seen.insert(&issuer.issuer) {
            refuse(&key, "this issuer is listed twice; remove one");
        }
        issuer.contradiction(&auth.issuers).inspect(|why| refuse(&key, why));
    }
    errors
}
