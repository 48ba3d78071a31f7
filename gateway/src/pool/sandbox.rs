//! Which sandbox a profile gets on this machine, and the job that runs a whole `command` in it.

use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use jangate_config::{BrokerAccess, Config, ConfigError, Profile, Sandbox};
use jangate_os::{
    Confinement, DiskLimit, GatewayAccess, Job, JobKind, Launch, Limits, Mechanism, Network,
    SANDBOX_ADDRESS, Trials, program_files, real_path, system_paths,
};

use super::homes::{self, FALLBACK_ROOT};
use super::users::{SANDBOXED, WORKSPACE};

const UNCONFINED: &str = "none; its users' tools can read and change all that the gateway can";

pub(super) struct ProfileSandbox {
    pub(super) mechanism: Mechanism,
    /// Why a profile that left the choice open did not get bubblewrap.
    fallback_cause: Option<String>,
    limits: Limits,
    readable: Vec<PathBuf>,
}

impl ProfileSandbox {
    /// `None` if the profile has nothing to confine. It never gets less than it asks for. Blocks.
    pub(super) fn choose(
        profile: &Profile,
        program: Option<&Path>,
        config: &Config,
        trials: &Trials,
    ) -> Result<Option<Self>, ConfigError> {
        if !profile.confines_shell() && !profile.confines_program() {
            return Ok(None);
        }
        let is_implied = profile.sandbox.is_none() && profile.acp().is_none();
        let key = if is_implied { "builtins" } else { "sandbox" };
        let refuse = |why| config.origins.error(&format!("profiles.{}.{key}", profile.name), why);
        let only = |name, tried: Result<Mechanism, String>| {
            tried.map(|it| (it, None)).map_err(|why| format!("{name} does not work here: {why}"))
        };
        let (mechanism, fallback_cause) = match profile.sandbox {
            Some(Sandbox::Landlock) => only("Landlock", trials.landlock()),
            None if !profile.confines_program() => {
                trials.best().map_err(|why| format!("the shell cannot be confined: {why}"))
            }
            _ => only("bubblewrap", trials.bubblewrap()),
        }
        .map_err(|why| {
            let or = if profile.confines_program() { "" } else { "add \"shell\" to `deny`, or " };
            refuse(format!(
                "{why}. Otherwise {or}set sandbox = \"none\" if all its users trust each other"
            ))
        })?;
        let readable: Vec<_> = profile
            .readable
            .iter()
            .cloned()
            .chain(program.into_iter().flat_map(program_files))
            .collect();
        check_nothing_private_is_readable(&readable, config).map_err(refuse)?;
        let limits = Limits {
            memory: profile.resources.memory as u64,
            processes: profile.resources.processes.get(),
            disk: Some(DiskLimit { bytes: config.limits.disk as u64, ..DiskLimit::default() }),
        };
        Ok(Some(Self { mechanism, fallback_cause, limits, readable }))
    }

    /// What confines the profile's tools and what that does not stop, for its operator.
    pub(super) fn describe(sandbox: Option<&Self>, profile: &Profile) -> Option<String> {
        let Some(Self { mechanism, fallback_cause, limits, .. }) = sandbox else {
            return (profile.builtins && profile.sandbox == Some(Sandbox::None))
                .then(|| UNCONFINED.into());
        };
        let (name, more) = match mechanism {
            Mechanism::Bubblewrap(_) => ("bubblewrap", ""),
            Mechanism::Landlock => {
                ("Landlock", ", nor hide which paths exist, and only a poll counts processes")
            }
        };
        let what =
            if profile.confines_program() { "the whole command" } else { "each shell command" };
        let cause =
            fallback_cause.iter().map(|why| format!(". bubblewrap does not work here: {why}"));
        Some(format!(
            "{name} holds {what} to {} of memory, {} processes and {}. It does not limit CPU time \
             or memory that the kernel holds{more}{}",
            ByteSize(limits.memory),
            limits.processes,
            profile.network,
            String::from_iter(cause),
        ))
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The job that runs `command` for the user whose folder is `user`.
    pub(super) fn job(
        &self,
        profile: &Profile,
        command: Launch,
        home: &Path,
        user: &Path,
        broker: &BrokerAccess,
    ) -> Job {
        let network = match profile.network {
            jangate_config::Network::Host => Network::Host,
            _ => Network::Gateway(GatewayAccess {
                socket: broker.proxy().socket,
                credential: broker.credential.expose().into(),
                proxies_loopback: profile.network.lists_loopback(),
            }),
        };
        let mut limits = self.limits.clone();
        if let Some(disk) = &mut limits.disk {
            (disk.folder, disk.homes) = (user.into(), Some(homes::of_same_user(home, user)));
        }
        let Launch { program, args, env } = command;
        let confinement = Some(Confinement {
            mechanism: self.mechanism.clone(),
            home: home.into(),
            writable: homes::state_folders(&user.join(SANDBOXED)).collect(),
            readable: self.readable.iter().chain([&program]).cloned().collect(),
            texts: Vec::new(),
            network,
            limits,
        });
        Job {
            kind: JobKind::Runtime,
            program,
            args,
            env,
            folder: user.join(WORKSPACE),
            confinement,
        }
    }
}

/// The broker as the profile's program finds it.
pub(super) fn broker_for(profile: &Profile, broker: &BrokerAccess) -> BrokerAccess {
    let is_apart = profile.confines_program() && profile.network != jangate_config::Network::Host;
    BrokerAccess {
        address: if is_apart { SANDBOX_ADDRESS } else { broker.address },
        ..broker.clone()
    }
}

fn check_nothing_private_is_readable(more: &[PathBuf], config: &Config) -> Result<(), String> {
    let private = config.private_paths.iter().map(PathBuf::as_path);
    let private: Vec<_> = private.chain([Path::new(FALLBACK_ROOT)]).map(real_path).collect();
    for readable in system_paths().chain(more.iter().cloned()).map(|path| real_path(&path)) {
        let overlaps = |it: &&PathBuf| it.starts_with(&readable) || readable.starts_with(it);
        if let Some(path) = private.iter().find(overlaps) {
            let (readable, path) = (readable.display(), path.display());
            return Err(format!(
                "the shell may read {readable}, which would expose {path}; keep the two apart"
            ));
        }
    }
    Ok(())
}
