//! A profile: which runtime a client gets, with which models.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::settings::ProfileSettings;
use crate::{
    AcpSettings, AgentSettings, ConfigError, DEMO_MODEL, Environment, FrontendTool, Limits,
    Network, Origins, Providers, Resources, Sandbox, Storage, jan_file,
};

pub const DEFAULT_PROFILE: &str = "default";
const DEFAULT_KEEP_WARM: Duration = Duration::from_secs(5 * 60);

#[derive(Debug, Clone)]
pub struct Profile {
    pub name: String,
    /// The program and its arguments; `None` for the embedded runtime.
    pub command: Option<(PathBuf, Vec<String>)>,
    /// As `provider/model`. `None` leaves the choice to a runtime that is not the embedded one.
    pub model: Option<String>,
    models: Vec<String>,
    /// The fallbacks of those, which count as allowed.
    fallbacks: Vec<String>,
    pub scope: Option<String>,
    pub storage: Storage,
    pub builtins: bool,
    /// As it was written. `None` leaves the choice to the gateway.
    pub sandbox: Option<Sandbox>,
    /// Whether all of `command` runs in the sandbox, and so starts only once its user is known.
    pub sandboxes_command: bool,
    pub network: Network,
    pub readable: Vec<PathBuf>,
    pub resources: Resources,
    pub files: bool,
    pub subagents: bool,
    pub client_tools: bool,
    pub client_settings: bool,
    pub schedules: bool,
    pub system_prompt: Option<String>,
    pub posted_system_messages: bool,
    pub frontend_tools: Vec<FrontendTool>,
    pub methods: Vec<String>,
    pub session_keys: Vec<String>,
    pub toolsets: Vec<String>,
    pub trusted_toolsets: Vec<String>,
    pub pass_env: Vec<String>,
    /// How long a run's child waits for its user's next run. `None` if it ends with the run.
    pub keep_warm: Option<Duration>,
    /// Only those that this profile's models need. Its children can reach no other.
    pub providers: Providers,
    /// `None` unless the child is this binary: the embedded runtime, or the ACP bridge.
    pub agent: Option<AgentSettings>,
}

impl Profile {
    pub(crate) fn resolve(
        name: &str,
        settings: &ProfileSettings,
        found: &Providers,
        limits: &Limits,
        env: &Environment,
        origins: &Origins,
    ) -> Result<Self, ConfigError> {
        let key = |key: &str| format!("profiles.{name}.{key}");
        let mut settings = settings.clone();
        let acp = settings.take_acp().map_err(|(name, why)| origins.error(&key(name), why))?;
        let settings = &settings;
        let command = match settings.command.as_deref() {
            None => None,
            Some([program, args @ ..]) if program.contains('/') => {
                Some((origins.anchor(&key("command"), Path::new(program), env.home()), args.into()))
            }
            Some([program, args @ ..]) => Some((program.into(), args.into())),
            Some([]) => {
                let why = "empty; name a program, or remove the key to use the embedded runtime";
                return Err(origins.error(&key("command"), why));
            }
        };
        let embedded = command.is_none();
        settings.check_sandbox().map_err(|(name, why)| origins.error(&key(name), why))?;

        if settings
            .toolsets
            .iter()
            .any(|name| name.is_empty() || name.contains(char::is_whitespace))
        {
            return Err(origins
                .error(&key("toolsets"), "a name is part of a scope; write it without spaces"));
        }
        if let Some(name) =
            settings.trusted_toolsets.iter().find(|it| !settings.toolsets.contains(it))
        {
            let why = format!("`{name}` is not one of this profile's toolsets; add it there too");
            return Err(origins.error(&key("trusted_toolsets"), why));
        }

        for (name, value) in [("scope", &settings.scope), ("storage", &settings.storage)] {
            if value.as_ref().is_some_and(|it| it.is_empty() || it.contains(char::is_whitespace)) {
                return Err(origins.error(&key(name), format!("name one {name}, without spaces")));
            }
        }
        if settings.system_prompt.as_ref().is_some_and(|prompt| prompt.trim().is_empty()) {
            return Err(origins.error(&key("system_prompt"), "blank; write one, or remove the key"));
        }

        if settings.system_prompt.is_some() && settings.posted_system_messages {
            return Err(origins.error(
                &key("posted_system_messages"),
                "the system prompt is fixed; remove one of the two keys",
            ));
        }

        let qualify = |model: &str| match found.choose(model) {
            Some(choice) => Ok(choice.to_string()),
            // Another runtime may know of models that the gateway does not.
            None if !embedded || ["*", "demo/*", DEMO_MODEL].contains(&model) => Ok(model.into()),
            None => Err(found.why_unserved(model)),
        };
        let model = match (&settings.model, &found.default_model, env.home()) {
            (Some(model), ..) if model.contains('*') => {
                return Err(origins.error(&key("model"), "name one model; patterns go in `models`"));
            }
            (Some(model), ..) => {
                Some(qualify(model.trim()).map_err(|why| origins.error(&key("model"), why))?)
            }
            (None, Some(model), Some(home)) => Some(qualify(model).map_err(|why| {
                ConfigError::at(jan_file::path(home).display(), format!("default_model: {why}"))
            })?),
            _ => embedded.then(|| DEMO_MODEL.to_owned()),
        };
        if model.is_none() && settings.models.is_none() {
            let why = "missing; say which models clients may name: models = [\"*\"] for any, \
                       a list, or models = [] for the runtime's own default alone";
            return Err(origins.error(&key("models"), why));
        }
        let models = settings.models.iter().flatten().map(|pattern| {
            if pattern.trim().trim_end_matches('*').contains('*') {
                return Err(format!("`{pattern}`: * can only end a pattern, as in \"local/*\""));
            }
            qualify(pattern.trim())
        });
        let models: Vec<String> =
            models.collect::<Result<_, _>>().map_err(|why| origins.error(&key("models"), why))?;

        let mut providers = Providers { default_model: model.clone(), ..found.clone() };
        if let Some(acp) = &acp {
            let checked = acp.placeholders(found, model.as_deref().unwrap_or_default());
            checked.map_err(|why| origins.error(&key("model"), why))?;
        }
        let agent = AgentSettings { acp, ..agent_settings(name, settings, limits, env, origins)? };
        let mut fallbacks = found.fallbacks_within(model.iter().chain(&models));
        fallbacks.retain(|it| model.as_ref() != Some(it) && !models.contains(it));
        // A runtime that chooses its own model may need any provider.
        if model.is_some() || !models.is_empty() {
            providers.by_name.retain(|provider, _| {
                let prefix = format!("{provider}/");
                let mut allowed = model.iter().chain(&models).chain(&fallbacks);
                allowed.any(|m| m.starts_with(&prefix) || matches(m, &prefix))
            });
            providers.drop_unused_model_tables();
        }
        let starts_slowly =
            settings.is_acp() || settings.mcp.values().any(|server| !server.command.is_empty());
        let keep_warm = settings.keep_warm.or(starts_slowly.then_some(DEFAULT_KEEP_WARM));
        Ok(Self {
            name: name.to_owned(),
            command,
            model,
            models,
            fallbacks,
            scope: settings.scope.clone(),
            storage: Storage::new(settings.storage.as_deref(), settings.scope.as_deref()),
            builtins: settings.builtins,
            sandbox: settings.sandbox,
            sandboxes_command: settings.sandboxes_command(),
            network: settings.network.clone(),
            readable: agent.readable.clone(),
            resources: settings.resources,
            files: settings.files,
            subagents: settings.subagents,
            client_tools: settings.client_tools,
            client_settings: settings.client_settings,
            schedules: settings.schedules,
            system_prompt: settings.system_prompt.clone(),
            posted_system_messages: settings.posted_system_messages,
            frontend_tools: settings.frontend_tools.clone(),
            methods: settings.methods.clone(),
            session_keys: settings.session_keys.clone(),
            toolsets: settings
                .toolsets
                .iter()
                .cloned()
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
            trusted_toolsets: settings.trusted_toolsets.clone(),
            pass_env: settings.pass_env.clone(),
            keep_warm: keep_warm.filter(|time| !time.is_zero()),
            providers,
            agent: (embedded || settings.is_acp()).then_some(agent),
        })
    }

    /// Whether its sessions have the embedded runtime's shell, and the kernel must confine that.
    pub fn confines_shell(&self) -> bool {
        let agent = self.agent.as_ref().filter(|_| self.builtins && self.command.is_none());
        agent.is_some_and(|it| it.sandbox == Some(true) && !it.denies("shell"))
    }

    /// Set if `command` is an ACP agent, which a bridge starts.
    pub fn acp(&self) -> Option<&AcpSettings> {
        self.agent.as_ref()?.acp.as_ref()
    }

    /// Whether all of `command` runs in bubblewrap, as the child itself or behind the bridge.
    pub fn confines_program(&self) -> bool {
        self.sandboxes_command || self.acp().is_some() && self.sandbox != Some(Sandbox::None)
    }

    /// Whether a client may ask for `model`, judged by the provider that would serve it.
    pub fn allows_model(&self, model: &str) -> bool {
        let model = model.trim();
        let served = self.providers.choose(model).map_or_else(|| model.into(), |it| it.to_string());
        self.allowed_models().any(|pattern| matches(pattern, &served))
    }

    /// Whether a session that names no model may run on whichever the runtime picks.
    pub fn lets_the_runtime_choose(&self) -> bool {
        self.model.is_none() && (self.models.is_empty() || self.models.iter().any(|it| it == "*"))
    }

    /// The default model, then the patterns for the others, then their fallbacks.
    pub fn allowed_models(&self) -> impl Iterator<Item = &str> {
        self.model.iter().chain(&self.models).chain(&self.fallbacks).map(String::as_str)
    }

    /// The allowed models that have a name: the default one, and those that patterns or providers list.
    pub fn named_models(&self) -> Vec<String> {
        let providers = self.providers.by_name.iter();
        let listed = providers
            .flat_map(|(name, it)| it.models.iter().map(move |model| format!("{name}/{model}")));
        let mut seen = BTreeSet::new();
        let named = self.allowed_models().map(String::from).chain(listed);
        named
            .filter(|it| !it.ends_with('*') && self.allows_model(it) && seen.insert(it.clone()))
            .collect()
    }

    /// A warning for a profile that is valid, but probably not what the operator wants.
    pub fn warning(&self) -> Option<String> {
        match (&self.command, self.model.as_deref()) {
            (None, Some(DEMO_MODEL)) => Some(format!(
                "using {DEMO_MODEL}, an offline demo that only repeats its input. To choose a model, \
                 set OPENAI_API_KEY or OPENAI_BASE_URL and pass --model openai/NAME"
            )),
            (_, None) if self.models.is_empty() => Some(
                "clients cannot name a model. To allow any, pass --models '*', or set models = [\"*\"]"
                    .into(),
            ),
            _ => None,
        }
    }
}

fn agent_settings(
    profile: &str,
    settings: &ProfileSettings,
    limits: &Limits,
    env: &Environment,
    origins: &Origins,
) -> Result<AgentSettings, ConfigError> {
    let key = |key: &str| format!("profiles.{profile}.{key}");
    let ProfileSettings { deny, network, readable, shell_timeout, memory, mut mcp, .. } =
        settings.clone();
    let used = [
        ("deny", !deny.is_empty()),
        ("shell_timeout", shell_timeout != ProfileSettings::default().shell_timeout),
        ("memory", memory),
        ("mcp", !mcp.is_empty()),
    ];
    if let Some((name, _)) = used.iter().find(|(_, is_set)| *is_set && settings.command.is_some()) {
        return Err(origins
            .error(&key(name), "only the embedded runtime obeys this; remove it, or `command`"));
    }
    if !mcp.is_empty() && !settings.builtins {
        let why = "MCP tools come with the built-in ones; set builtins = true, and list those that you do not want in `deny`";
        return Err(origins.error(&key("mcp"), why));
    }
    let anchor = |name, path: &Path| origins.anchor(&key(name), path, env.home());
    for program in
        mcp.values_mut().filter_map(|it| it.command.first_mut()).filter(|it| it.contains('/'))
    {
        *program = anchor("mcp", Path::new(program)).to_string_lossy().into_owned();
    }
    let readable = readable.iter().map(|path| anchor("readable", path)).collect();
    let agent = AgentSettings {
        sandbox: Some(settings.sandbox != Some(Sandbox::None)),
        hosted: true,
        has_fixed_prompt: settings.system_prompt.is_some(),
        max_steps: limits.max_steps,
        memory,
        deny,
        // The gateway fills these two in for each child.
        bubblewrap: None,
        proxy: None,
        network,
        readable,
        resources: settings.resources,
        disk: Some(limits.disk),
        files: settings.files,
        max_file: limits.max_file,
        shell_timeout,
        mcp,
        acp: None,
    };
    agent.check().map_err(|(name, why)| origins.error(&key(&name), why))?;
    Ok(agent)
}

/// A trailing `*` in `pattern` matches the rest of `name`.
pub fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}
