//! The `[[webhooks]]` tables.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::{Deserialize, Serialize};

use crate::{ConfigError, HttpUrl, Origins, read_secret};

/// The least that Standard Webhooks allows.
const MIN_KEY_BYTES: usize = 24;
/// Each one adds a signature to every request.
const MAX_KEYS: usize = 4;
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct WebhookSettings {
    /// The address that events are posted to.
    url: HttpUrl,
    /// A file with the signing secret: `whsec_` and at least 24 bytes in base64. While you change
    /// the secret, give both, one on each line.
    pub(crate) secret_file: PathBuf,
    /// The events to send.
    #[serde(default = "WebhookEvent::all")]
    events: BTreeSet<WebhookEvent>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum WebhookEvent {
    #[serde(rename = "run.waiting")]
    Waiting,
    #[serde(rename = "run.completed")]
    Completed,
    #[serde(rename = "run.failed")]
    Failed,
    #[serde(rename = "run.cancelled")]
    Cancelled,
}

impl WebhookEvent {
    fn all() -> BTreeSet<Self> {
        [Self::Waiting, Self::Completed, Self::Failed, Self::Cancelled].into()
    }
}

#[derive(Clone, PartialEq)]
pub struct Webhook {
    /// Its user, password, path and query can all be secrets. Log [`Self::name`] instead.
    pub url: HttpUrl,
    /// Its table and its origin, as in `webhooks[0] (https://app.example.com)`.
    pub name: String,
    pub signing_keys: Vec<Vec<u8>>,
    pub events: BTreeSet<WebhookEvent>,
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl fmt::Debug for WebhookSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url.origin())
    }
}

impl Webhook {
    /// The URL without its user and password, so that what is queued outlives a new password.
    pub fn address(&self) -> String {
        let url = self.url.as_url();
        self.url.origin() + &url[url::Position::BeforePath..url::Position::AfterQuery]
    }
}

/// Reads each table's secrets.
pub(crate) fn resolve(
    tables: &[WebhookSettings],
    origins: &Origins,
) -> Result<Vec<Webhook>, ConfigError> {
    let (mut webhooks, mut errors, mut addresses) = (Vec::new(), Vec::new(), HashSet::new());
    for (index, WebhookSettings { url, secret_file, events }) in tables.iter().enumerate() {
        let mut refuse = |key: &str, why: &str| {
            errors.push(origins.error(&format!("webhooks[{index}].{key}"), why));
        };
        let webhook = Webhook {
            url: url.clone(),
            name: format!("webhooks[{index}] ({})", url.origin()),
            signing_keys: (read_keys(secret_file).map_err(|why| refuse("secret_file", &why)))
                .unwrap_or_default(),
            events: events.clone(),
        };
        if events.is_empty() {
            refuse("events", "nothing would be sent; name an event, or remove the key for all");
        }
        if !addresses.insert(webhook.address()) {
            refuse("url", "this address is listed twice; give one table all of its events");
        }
        webhooks.push(webhook);
    }
    ConfigError::all(errors).map(|()| webhooks)
}

fn read_keys(file: &Path) -> Result<Vec<Vec<u8>>, String> {
    let decode = |secret: &str| {
        let key = BASE64.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok();
        key.filter(|key| key.len() >= MIN_KEY_BYTES).ok_or_else(|| {
            format!(
                "{} has to hold `whsec_` and at least {MIN_KEY_BYTES} bytes in base64; make one \
                 with `echo whsec_$(openssl rand -base64 32)`",
                file.display()
            )
        })
    };
    let secrets = read_secret(file)?;
    let keys = secrets.expose().split_whitespace().map(decode).collect::<Result<Vec<_>, _>>()?;
    if keys.len() > MAX_KEYS {
        return Err(format!("{} has over {MAX_KEYS} secrets; remove old ones", file.display()));
    }
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{Config, Sources};

    /// The letters `a` to `x`.
    const SECRET: &str = "whsec_YWJjZGVmZ2hpamtsbW5vcHFyc3R1dnd4";
    const TABLE: &str =
        "[[webhooks]]\nurl = 'https://me:hush@app.test/hush?k=hush'\nsecret_file = 'hook'\n";

    fn load(tables: &str, secret: &str) -> Result<Config, String> {
        let home = tempfile::tempdir().unwrap();
        let file = home.path().join("jangate.toml");
        fs::write(&file, tables).unwrap();
        fs::write(home.path().join("hook"), secret).unwrap();
        let env = [("HOME", home.path().to_str().unwrap())].into_iter().collect();
        let sources = Sources::new(Some(file), env);
        sources.load().and_then(|it| Config::resolve(it, &sources.env)).map_err(|it| it.to_string())
    }

    #[test]
    fn secrets_are_read_as_editors_save_them_and_are_kept_private() {
        let unpadded = BASE64.encode([7; 32]).replace('=', "");
        let config = load(TABLE, &format!("\u{feff}{SECRET}\r\n{unpadded}\r\n")).unwrap();
        let webhook = &config.webhooks[0];
        assert_eq!(webhook.signing_keys, [&b"abcdefghijklmnopqrstuvwx"[..], &[7; 32]]);
        assert_eq!(webhook.events, WebhookEvent::all());
        assert_eq!(webhook.address(), "https://app.test/hush?k=hush");
        assert_eq!(format!("{webhook:?}"), "webhooks[0] (https://app.test)");
        assert!(config.private_paths.iter().any(|it| it.is_absolute() && it.ends_with("hook")));
    }

    #[test]
    fn a_bad_table_is_named_by_its_line_and_no_secret_is_quoted() {
        let with = |more: &str| format!("{TABLE}{more}");
        for (tables, secret, expected) in [
            (with(""), "whsec_hush!", ":3: webhooks[0].secret_file: "),
            (with(""), "whsec_hush", "at least 24 bytes"),
            (with(""), " \n", "is empty"),
            (with(""), &format!("{SECRET}\n").repeat(5), "over 4 secrets"),
            (TABLE.replace("'hook'", "'gone'"), SECRET, "cannot read"),
            (TABLE.replace("secret_file", "#"), SECRET, "missing field `secret_file`"),
            (TABLE.replace("https", "ftp"), SECRET, ":2: webhooks[0].url: expected a URL"),
            (with("events = []"), SECRET, ":4: webhooks[0].events: nothing would be sent"),
            (with("events = ['run.done']"), SECRET, "`run.completed`"),
            (with(&TABLE.replace("me:", "you:")), SECRET, ":5: webhooks[1].url: this address"),
        ] {
            let error = load(&tables, secret).unwrap_err();
            assert!(error.contains(expected) && !error.contains("hush"), "{expected}: {error}");
        }
    }
}
