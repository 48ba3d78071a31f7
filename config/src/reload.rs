//! Reading the config again for a gateway that is running, and the keys that need a restart.

use crate::sources::{AUDIT_FILE, USERS_FOLDER};
use crate::{Config, ConfigError, Settings, Sources};

/// Declares `RESTART_KEYS` and `keep_running_values` from one list, so that they cannot disagree.
macro_rules! restart_keys {
    ($($table:ident.$key:ident),* $(,)?) => {
        #[cfg(test)]
        const RESTART_KEYS: &[&str] = &[$(concat!(stringify!($table), ".", stringify!($key))),*];

        /// Gives each of these keys its running value again, and returns those that had another.
        fn keep_running_values(settings: &mut Settings, running: &Config) -> Vec<&'static str> {
            let mut changed = Vec::new();
            $(if settings.$table.$key != running.$table.$key {
                settings.$table.$key.clone_from(&running.$table.$key);
                changed.push(concat!(stringify!($table), ".", stringify!($key)));
            })*
            changed
        }
    };
}

restart_keys![
    server.listen,
    server.admin_listen,
    server.data_dir,
    server.users_dir,
    log.format,
    store.url,
    store.url_file,
    store.schema,
    store.max_connections,
    cluster.advertise,
    cluster.secret_file,
    cluster.heartbeat,
];

/// The keys that a reload applies, by table. A table with `*` is rebuilt whole at each reload.
/// List a new key here only once the gateway reads it from the current config at each use.
#[cfg(test)]
const RELOADED_KEYS: &[(&str, &str)] = &[
    (
        "server",
        "public_url allowed_origins allowed_hosts console old_data_profile use_jan_providers prices_file \
         keep_alive ping_interval ping_timeout drain_timeout",
    ),
    (
        "auth",
        "local act_as user_keys keys_per_user timeout max_pending expiry_warning expiry_grace \
         jwks_refresh jwks_cooldown",
    ),
    ("auth.issuers", "*"),
    ("pool", "warm max wait_timeout start_timeout exit_grace interrupt_grace"),
    (
        "limits",
        "leases_per_user open_runs run_storage disk max_file schedules sessions_per_user frames_per_minute \
         turns_per_minute tokens_per_day cost_per_day cost_per_month max_steps \
         max_model_request idle_timeout turn_timeout tool_timeout answer_timeout stall_timeout max_frame \
         max_history max_runtime_frame lease_buffer total_buffer",
    ),
    ("tenant_limits", "*"),
    ("plans.NAME", "*"),
    ("resume", "grace buffer"),
    ("runs", "park_after answer_timeout retention schedule_life"),
    ("audit", "enabled file max_size"),
    ("webhooks", "*"),
    ("providers.NAME", "*"),
    ("models.NAME", "*"),
    ("profiles.NAME", "*"),
    ("profiles.NAME.resources", "*"),
    ("profiles.NAME.mcp.NAME", "*"),
    ("profiles.NAME.frontend_tools", "*"),
];

/// What a change to a key needs, for the reference. It fails for a key that is in neither list.
#[cfg(test)]
pub(crate) fn change_needs(table: &str, key: &str) -> &'static str {
    let needs_restart = RESTART_KEYS.contains(&&*format!("{table}.{key}"));
    let is_reloaded = RELOADED_KEYS
        .iter()
        .any(|(name, keys)| *name == table && keys.split(' ').any(|it| it == key || it == "*"));
    assert!(
        needs_restart != is_reloaded,
        "put `{table}.{key}` in exactly one of the two lists in config/src/reload.rs"
    );
    if needs_restart { "restart" } else { "reload" }
}

/// The config as it was read again.
#[derive(Debug)]
pub struct Reloaded {
    /// What the next start would run on.
    pub as_written: Config,
    /// What the running gateway changes to: `as_written`, with the old values of `restart_needed`.
    pub in_force: Config,
    /// The changed keys that only a restart applies.
    pub restart_needed: Vec<&'static str>,
}

impl Sources {
    /// Reads the file and the key files again, under the same flags and variables. Blocks.
    pub fn reload(&self, running: &Config) -> Result<Reloaded, ConfigError> {
        // A pipe has been read to its end, and would now pass for an empty config.
        if let Some(file) = &running.origins.file
            && file.metadata().is_ok_and(|it| !it.is_file())
        {
            let why = "only a regular file can be read again; restart the gateway instead";
            return Err(ConfigError::at(file.display(), why));
        }
        let mut settings = self.load()?;
        let as_written = Config::resolve(settings.clone(), &self.env)?;
        // These two lie in `data_dir` by default, and stay where they are while it does.
        let Settings { server, audit, .. } = &mut settings;
        for (path, name) in [(&mut server.users_dir, USERS_FOLDER), (&mut audit.file, AUDIT_FILE)] {
            if *path == server.data_dir.join(name) {
                *path = running.server.data_dir.join(name);
            }
        }
        let restart_needed = keep_running_values(&mut settings, running);
        // Some checks depend on these keys: for example, who can reach the listener.
        let in_force = match restart_needed.is_empty() {
            true => as_written.clone(),
            false => Config::resolve(settings, &self.env)?,
        };
        Ok(Reloaded { as_written, in_force, restart_needed })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Starts on the file `before`, and reloads the file `after`.
    fn reload(before: &str, after: &str) -> (Config, Result<Reloaded, ConfigError>) {
        let home = tempfile::tempdir().unwrap();
        let file = home.path().join("jangate.toml");
        fs::create_dir(home.path().join(".jan")).unwrap();
        let personal = "[providers.own]\nbase_url = 'http://own'\nmodels = ['m']";
        fs::write(home.path().join(".jan/config.toml"), personal).unwrap();
        let env = [("HOME", home.path().to_str().unwrap())].into_iter().collect();
        let sources = Sources::new(Some(file.clone()), env);
        fs::write(&file, before).unwrap();
        let running = Config::resolve(sources.load().unwrap(), &sources.env).unwrap();
        fs::write(&file, after).unwrap();
        let reloaded = sources.reload(&running);
        (running, reloaded)
    }

    #[test]
    fn every_restart_key_is_named_and_keeps_its_running_value() {
        let after = "server = { listen = '127.0.0.1:1', admin_listen = '127.0.0.1:2', \
                                data_dir = '/d', users_dir = '/u' }\n\
                     store = { url_file = '/p', schema = 's', max_connections = 3 }\n\
                     cluster = { advertise = 'n:1', secret_file = '/s', heartbeat = '9s' }\n\
                     log.format = 'json'\npool.warm = 9";
        let (running, reloaded) = reload("store.url = 'postgres://p'", after);
        let Reloaded { as_written, in_force, restart_needed } = reloaded.unwrap();
        assert_eq!(restart_needed, RESTART_KEYS);
        let fixed = |it: &Config| {
            format!(
                "{:?}",
                (&it.server, &it.store, &it.cluster, &it.log, &it.audit, &it.private_paths)
            )
        };
        assert_eq!(fixed(&in_force), fixed(&running));
        assert_eq!((in_force.pool.warm, as_written.server.listen.port()), (9, 1));
    }

    #[test]
    fn folders_that_follow_the_data_folder_stay_with_it() {
        let (running, reloaded) = reload("", "server.data_dir = '/elsewhere'");
        let reloaded = reloaded.unwrap();
        assert_eq!(reloaded.restart_needed, ["server.data_dir"]);
        assert_eq!(reloaded.in_force.audit.file, running.audit.file);
    }

    #[test]
    fn personal_keys_are_judged_by_the_listener_that_stays_in_force() {
        let public = "server = { listen = '0.0.0.0:1', use_jan_providers = false }";
        let error = reload(public, "server.listen = '127.0.0.1:1'").1.unwrap_err().to_string();
        assert!(error.contains("server.use_jan_providers"), "{error}");
    }

    #[test]
    fn a_config_that_came_from_a_stream_is_not_read_again() {
        let env = [("HOME", "/nonexistent")].into_iter().collect();
        let sources = Sources::new(Some("/dev/null".into()), env);
        let running = Config::resolve(sources.load().unwrap(), &sources.env).unwrap();
        assert!(sources.reload(&running).unwrap_err().to_string().contains("regular file"));
    }

    #[test]
    #[should_panic = "`limits.brand_new` in exactly one"]
    fn a_key_in_neither_list_fails_the_reference() {
        change_needs("limits", "brand_new");
    }
}
