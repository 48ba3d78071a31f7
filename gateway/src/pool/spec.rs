//! How to launch a profile's children.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use jangate_config::{BrokerAccess, Config, ConfigError, Profile};
use jangate_lease::policy::declared_frontend_tools;
use jangate_os::{Launch, Spawner, find_program, real_path};
use jangate_protocol::rpc::Capabilities;
use jangate_protocol::tools::parse_declarations;

use super::homes::FALLBACK_ROOT;

/// What a program needs to find its tools, and to reach other hosts from this network.
const ALLOWED_ENV: &str = "PATH LANG LC_ALL TZ SSL_CERT_FILE SSL_CERT_DIR \
    HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy";

pub(super) struct ChildSpec {
    pub(super) profile: Arc<Profile>,
    pub(super) pool: jangate_config::Pool,
    /// The longest line that the child may print.
    pub(super) max_line: usize,
    /// What the first of these children to start has announced.
    pub(super) announced: OnceLock<Capabilities>,
    /// What they are taken to be able to do until then.
    assumed: Capabilities,
    /// `None` stands for the gateway's own binary.
    program: Option<PathBuf>,
    args: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
}

impl ChildSpec {
    pub(super) fn new(profile: &Arc<Profile>, config: &Config) -> Result<Self, ConfigError> {
        let (program, args) = match &profile.command {
            None => (None, vec!["agent".into(), "rpc".into()]),
            Some((program, args)) => {
                let found = find_program(program).ok_or_else(|| {
                    let why = format!(
                        "`{}` is not a program that can be run; install it, or give its full path",
                        program.display()
                    );
                    config.origins.error(&format!("profiles.{}.command", profile.name), why)
                })?;
                (Some(found), args.iter().map(Into::into).collect())
            }
        };
        check_confinement(profile, config)?;
        let tools = declared_frontend_tools(profile).map(|tool| serde_json::json!(tool));
        parse_declarations(tools.collect()).map_err(|why| {
            config.origins.error(&format!("profiles.{}.frontend_tools", profile.name), why)
        })?;
        let names = ALLOWED_ENV.split(' ').chain(profile.pass_env.iter().map(String::as_str));
        let mut env =
            names.filter_map(|name| Some((name.into(), std::env::var_os(name)?))).collect();
        keep_loopback_off_the_proxy(&mut env);
        let (pool, max_line) = (config.pool.clone(), config.limits.max_runtime_frame);
        let announced = OnceLock::new();
        let assumed =
            if program.is_none() { Capabilities::EMBEDDED } else { Capabilities::default() };
        Ok(Self {
            profile: profile.clone(),
            pool,
            max_line,
            announced,
            assumed,
            program,
            args,
            env,
        })
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        *self.announced.get().unwrap_or(&self.assumed)
    }

    /// Assumes what the version before a reload could do, if both run the same command.
    pub(super) fn assume_capabilities_of(&mut self, earlier: &Self) {
        if (&self.program, &self.args) == (&earlier.program, &earlier.args) {
            self.assumed = earlier.capabilities();
        }
    }

    pub(super) fn launch(&self, home: &Path, spawner: &Spawner, broker: &BrokerAccess) -> Launch {
        // These come last, so that `pass_env` cannot take a child out of its private home.
        let own: [(OsString, OsString); 3] = [
            ("HOME".into(), home.into()),
            ("TMPDIR".into(), home.join(super::homes::TEMP_FOLDER).into()),
            ("JAN_CLI_NO_UPDATE_CHECK".into(), "1".into()),
        ];
        let for_sdks = self.profile.child_variables(broker).into_iter();
        let for_sdks = for_sdks.map(|(name, value)| (name.into(), value.into()));
        Launch {
            program: self.program.clone().unwrap_or_else(|| spawner.own_binary()),
            args: self.args.clone(),
            env: self.env.clone().into_iter().chain(for_sdks).chain(own).collect(),
        }
    }
}

/// Adds loopback to `NO_PROXY`. Without that, another runtime would ask the proxy for the broker.
fn keep_loopback_off_the_proxy(env: &mut BTreeMap<OsString, OsString>) {
    let names = ["NO_PROXY", "no_proxy"].map(OsString::from);
    let has_proxy = env.keys().any(|name| {
        !names.contains(name) && name.to_string_lossy().to_ascii_lowercase().ends_with("_proxy")
    });
    let listed = names.iter().filter_map(|name| env.get(name)?.to_str());
    let listed: Vec<_> = listed.filter(|list| !list.trim().is_empty()).collect();
    // A star means every host only when it stands alone.
    if has_proxy && !listed.contains(&"*") {
        let list = [&*listed, &["localhost,127.0.0.1,::1"]].concat().join(",");
        env.extend(names.map(|name| (name, list.clone().into())));
    }
}

/// Refuses a profile whose shell could read other users' files or the gateway's secrets.
fn check_confinement(profile: &Profile, config: &Config) -> Result<(), ConfigError> {
    let Some(shell) = profile.confined_shell() else { return Ok(()) };
    let refuse =
        |why: String| config.origins.error(&format!("profiles.{}.builtins", profile.name), why);
    jangate_os::check_confinement().map_err(|why| {
        refuse(format!(
            "the shell cannot be confined: {why}. Add \"shell\" to `deny`, or set sandbox = \"none\" if all its users trust each other"
        ))
    })?;
    let readable = jangate_os::system_paths().chain(shell.readable.clone());
    for readable in readable.map(|path| real_path(&path)) {
        let private = config.private_paths.iter().map(PathBuf::as_path);
        let mut private = private.chain([Path::new(FALLBACK_ROOT)]).map(real_path);
        if let Some(path) = private.find(|it| it.starts_with(&readable) || readable.starts_with(it))
        {
            return Err(refuse(format!(
                "the shell may read {}, which would expose {}; keep the two apart",
                readable.display(),
                path.display()
            )));
        }
    }
    Ok(())
}
