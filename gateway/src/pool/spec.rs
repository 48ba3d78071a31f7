//! How to launch a profile's children.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use jangate_config::{BrokerAccess, Config, ConfigError, Profile};
use jangate_lease::policy::declared_frontend_tools;
use jangate_os::{Job, Launch, Mechanism, SANDBOX_ARG, Spawner, Trials, find_program};
use jangate_protocol::rpc::Capabilities;
use jangate_protocol::tools::parse_declarations;

use super::sandbox::{ProfileSandbox, broker_for};

/// What a program needs to find its tools, and to reach other hosts from this network.
const ALLOWED_ENV: &str = "PATH LANG LC_ALL TZ SSL_CERT_FILE SSL_CERT_DIR \
    HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy";

pub(super) struct ChildSpec {
    pub(super) profile: Arc<Profile>,
    pub(super) pool: jangate_config::Pool,
    pub(super) sandbox: Option<ProfileSandbox>,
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
    pub(super) fn new(
        profile: &Arc<Profile>,
        config: &Config,
        trials: &Trials,
    ) -> Result<Self, ConfigError> {
        let found =
            profile.command.as_ref().map(|(program, _)| find_command(program, profile, config));
        let found = found.transpose()?;
        let sandbox = ProfileSandbox::choose(profile, found.as_deref(), config, trials)?;
        let its_args = profile.command.iter().flat_map(|(_, args)| args).map(OsString::from);
        let (program, args, assumed) = match found {
            None => (None, vec!["agent".into(), "rpc".into()], Capabilities::EMBEDDED),
            Some(agent) if profile.acp().is_some() => {
                let bridge = ["agent".into(), "acp".into(), "--".into(), agent.into()];
                (None, bridge.into_iter().chain(its_args).collect(), Capabilities::ACP_BRIDGE)
            }
            program => (program, its_args.collect(), Capabilities::default()),
        };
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
        Ok(Self {
            profile: profile.clone(),
            pool,
            sandbox,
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

    /// The text of the config file in a child's home.
    pub(super) fn child_config(&self, broker: &BrokerAccess) -> String {
        let bubblewrap = self.sandbox.as_ref().and_then(|it| match &it.mechanism {
            Mechanism::Bubblewrap(program) => Some(&**program),
            Mechanism::Landlock => None,
        });
        self.profile.child_config(broker, &broker_for(&self.profile, broker), bubblewrap)
    }

    /// For a sandboxed command it is only a supervisor, which waits for [`Self::job`].
    pub(super) fn launch(&self, home: &Path, spawner: &Spawner, broker: &BrokerAccess) -> Launch {
        let own_binary = spawner.own_binary();
        match self.profile.sandboxes_command {
            true => Launch { program: own_binary, args: vec![SANDBOX_ARG.into()], env: Vec::new() },
            false => self.command(self.program.clone().unwrap_or(own_binary), home, broker),
        }
    }

    /// `None` unless the command is sandboxed. `user` is the folder of the user that it will work for.
    pub(super) fn job(&self, home: &Path, user: &Path, broker: &BrokerAccess) -> Option<Job> {
        let (sandbox, program) = self.sandbox.as_ref().zip(self.program.clone())?;
        let command = self.command(program, home, broker);
        Some(sandbox.job(&self.profile, command, home, user, broker))
    }

    fn command(&self, program: PathBuf, home: &Path, broker: &BrokerAccess) -> Launch {
        // These come last, so that `pass_env` cannot take a child out of its private home.
        let own: [(OsString, OsString); 3] = [
            ("HOME".into(), home.into()),
            ("TMPDIR".into(), home.join(super::homes::TEMP_FOLDER).into()),
            ("JAN_CLI_NO_UPDATE_CHECK".into(), "1".into()),
        ];
        let for_sdks = self.profile.child_variables(&broker_for(&self.profile, broker)).into_iter();
        let for_sdks = for_sdks.map(|(name, value)| (name.into(), value.into()));
        Launch {
            program,
            args: self.args.clone(),
            env: self.env.clone().into_iter().chain(for_sdks).chain(own).collect(),
        }
    }
}

fn find_command(
    program: &Path,
    profile: &Profile,
    config: &Config,
) -> Result<PathBuf, ConfigError> {
    find_program(program).ok_or_else(|| {
        let (key, install) = match profile.acp().and_then(|it| it.install.as_ref()) {
            Some(command) => ("agent", format!("install it with `{command}`")),
            None => ("command", "install it".into()),
        };
        let why = format!(
            "`{}` is not a program that can be run; {install}, or give its full path",
            program.display()
        );
        config.origins.error(&format!("profiles.{}.{key}", profile.name), why)
    })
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
