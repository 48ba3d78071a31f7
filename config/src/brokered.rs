//! How a child is told of its providers: each at the broker, with the child's credential for a key.

use std::net::SocketAddr;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    AgentSettings, ApiType, Environment, HttpUrl, Profile, Provider, ProxyAccess, Secret, jan_file,
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// The variables that a vendor's SDKs read.
struct Variables {
    apis: &'static [ApiType],
    address: &'static str,
    key: &'static str,
    /// Whether those SDKs expect the API's version in the address.
    has_version: bool,
}

const VARIABLES: [Variables; 3] = [
    Variables {
        apis: &[ApiType::Openai, ApiType::OpenaiResponses],
        address: "OPENAI_BASE_URL",
        key: "OPENAI_API_KEY",
        has_version: true,
    },
    Variables {
        apis: &[ApiType::Anthropic],
        address: "ANTHROPIC_BASE_URL",
        key: "ANTHROPIC_API_KEY",
        has_version: false,
    },
    Variables {
        apis: &[ApiType::Google],
        address: "GOOGLE_GEMINI_BASE_URL",
        key: "GEMINI_API_KEY",
        has_version: false,
    },
];

/// One child's way to the broker.
#[derive(Debug, Clone)]
pub struct BrokerAccess {
    pub address: SocketAddr,
    pub credential: Secret,
}

impl BrokerAccess {
    /// The abstract Unix socket on which the broker at `address` takes sandboxes' listeners.
    pub fn socket_of(address: SocketAddr) -> String {
        format!("jangate-broker-{address}")
    }

    pub fn proxy(&self) -> ProxyAccess {
        ProxyAccess { socket: Self::socket_of(self.address), credential: self.credential.clone() }
    }

    fn url_of(&self, provider: &str, version: Option<&str>) -> String {
        let base = format!("http://{}/{}", self.address, utf8_percent_encode(provider, ESCAPED));
        version.into_iter().fold(base, |base, version| format!("{base}/{version}"))
    }
}

impl Profile {
    /// The text of `.jan/config.toml` in a child's home. `bubblewrap` is as in [`AgentSettings`].
    /// `seen` is the broker as whatever asks the models finds it, which may be from within a sandbox.
    pub fn child_config(
        &self,
        broker: &BrokerAccess,
        seen: &BrokerAccess,
        bubblewrap: Option<&Path>,
    ) -> String {
        let mut providers = self.providers.clone();
        for (name, provider) in &mut providers.by_name {
            let api = provider.api();
            let url = seen.url_of(name, Some(api.version()));
            *provider = Provider {
                base_url: provider.base_url.as_ref().and_then(|_| HttpUrl::parse(&url).ok()),
                api_key: Some(broker.credential.clone()),
                headers: Default::default(),
                // The embedded runtime can no longer tell this from the address.
                api_type: self.agent.as_ref().map_or(provider.api_type, |_| Some(api)),
                ..provider.clone()
            };
        }
        let (bubblewrap, proxy) = (bubblewrap.map(Into::into), Some(broker.proxy()));
        let acp = self.acp().cloned().map(|mut acp| {
            acp.broker = Some(broker.address);
            acp
        });
        let agent = self.agent.clone().map(|it| AgentSettings { bubblewrap, proxy, acp, ..it });
        jan_file::export(&providers, agent.as_ref())
    }

    /// The same for a `command` that is built on a vendor's SDK. A pair of which `pass_env` names
    /// either is left to the operator.
    pub fn child_variables(&self, broker: &BrokerAccess) -> Vec<(&'static str, String)> {
        let default = self.model.as_deref().and_then(|it| self.providers.choose(it));
        let is_passed = |name| self.pass_env.iter().any(|it| it == name);
        let wanted = VARIABLES
            .iter()
            .filter(|it| self.command.is_some() && !is_passed(it.address) && !is_passed(it.key));
        let pairs = wanted.filter_map(|variables| {
            let able =
                self.providers.by_name.iter().filter(|(_, it)| variables.apis.contains(&it.api()));
            let (name, provider) =
                able.min_by_key(|(name, _)| default.is_none_or(|it| it.provider != *name))?;
            let url = broker.url_of(name, variables.has_version.then(|| provider.api().version()));
            Some([(variables.address, url), (variables.key, broker.credential.expose().into())])
        });
        pairs.flatten().collect()
    }

    /// A warning for each variable that hands a provider's key to children after all.
    pub(crate) fn passed_keys(&self, env: &Environment) -> Vec<String> {
        let holds_key =
            |name: &&String| env.get(name).is_some_and(|it| self.providers.mask(it.into()) != it);
        let warning = |name| {
            format!(
                "profiles.{}.pass_env: {name} gives each child a provider's key, and what they spend with it \
                 is only estimated; remove it, and they use the broker",
                self.name
            )
        };
        self.pass_env.iter().filter(holds_key).map(warning).collect()
    }
}
