//! Typed settings, where they come from, and their validation.
//!
//! [`Sources::load`] layers the file, the environment and flags into [`Settings`].
//! [`Config::resolve`] then reads keys, finds providers and checks how the parts fit together.
//! Every default is a value in this crate, so its users never fill one in.

mod acp;
mod agent;
mod auth;
mod brokered;
mod cluster;
mod deny;
mod error;
mod issuer;
pub mod jan_file;
mod limits;
mod lines;
mod loopback;
mod models;
mod network;
mod prices;
mod profile;
mod provider_sources;
mod providers;
mod reload;
mod resolve;
mod sandbox;
mod settings;
mod sources;
mod storage;
mod store;
mod text;
mod values;
mod webhooks;

pub use acp::AcpSettings;
pub use agent::{AgentSettings, McpServer, ProxyAccess, RuntimeConfig};
pub use auth::Auth;
pub use brokered::BrokerAccess;
pub use cluster::Cluster;
pub use error::{ConfigError, Origins};
pub use issuer::{Aliases, Issuer, for_tenant, is_privileged};
pub use limits::{Budget, Limits, Plan};
pub use loopback::{bypasses_proxy, is_loopback};
pub use models::{ModelSettings, PromptCache, ReasoningEffort, merge_json};
pub use network::{HostRule, Network, parse_host};
pub use prices::{Price, Prices, Tokens};
pub use profile::{DEFAULT_PROFILE, Profile, matches};
pub use providers::{ApiType, DEMO_MODEL, ModelChoice, Provider, Providers, Traffic, is_version};
pub use reload::Reloaded;
pub use resolve::Config;
pub use sandbox::{Resources, Sandbox};
pub use settings::{Audit, FrontendTool, Log, LogFormat, Pool, Resume, Runs, Server, Settings};
pub use sources::{Environment, Sources};
pub use storage::Storage;
pub use store::Store;
pub use text::{read_secret, read_text};
pub use values::{Dollars, HttpUrl, Secret};
pub use webhooks::{Webhook, WebhookEvent};

#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;
