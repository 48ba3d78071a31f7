//! The types of single config values, which are validated as they are deserialized.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use serde::de::{Deserializer, Error};
use serde::{Deserialize, Serialize, Serializer};
use toml::Value;
use url::Url;

/// Keeps deadlines far from the range where adding to an `Instant` overflows.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Text that `Debug` and error messages never show.
#[derive(Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    /// Trims `text`; `None` if nothing is left.
    pub fn new(text: &str) -> Option<Self> {
        let text = text.trim();
        (!text.is_empty()).then(|| Self(text.to_owned()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text.trim().to_owned())),
            _ => Err(D::Error::custom("expected a string; put the value in quotes")),
        }
    }
}

/// An amount of money, in billionths of a dollar.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "f64"))]
pub struct Dollars(pub u64);

impl<'de> Deserialize<'de> for Dollars {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match f64::deserialize(deserializer) {
            // Less would round to 0, which is no limit.
            Ok(dollars @ (0.0 | 1e-9..=1e9)) => Ok(Self((dollars * 1e9).round() as u64)),
            _ => Err(D::Error::custom("expected dollars, like 2.5, without quotes or a sign")),
        }
    }
}

impl From<Dollars> for f64 {
    fn from(Dollars(billionths): Dollars) -> Self {
        billionths as Self / 1e9
    }
}

impl Serialize for Dollars {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64((*self).into())
    }
}

impl fmt::Display for Dollars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "${}", f64::from(*self))
    }
}

/// A duration that is read and written as text, like "30s".
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct DurationText(
    #[serde(deserialize_with = "duration", serialize_with = "write_duration")] pub(crate) Duration,
);

/// An `http` or `https` URL.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "String"))]
pub struct HttpUrl(Url);

impl HttpUrl {
    pub fn parse(text: &str) -> Result<Self, String> {
        match Url::parse(text.trim()) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Self(url)),
            _ => Err("expected a URL that starts with http:// or https://".into()),
        }
    }

    /// This URL with `path` added, whether or not it ended in a slash.
    pub fn join(&self, path: &str) -> Url {
        let mut url = self.0.clone();
        url.set_path(&format!("{}/{path}", self.0.path().trim_end_matches('/')));
        url
    }

    pub(crate) fn child(&self, path: &str) -> Self {
        Self(self.join(path))
    }

    pub fn as_url(&self) -> &Url {
        &self.0
    }

    /// As a browser writes it in an `Origin` header.
    pub fn origin(&self) -> String {
        self.0.origin().ascii_serialization()
    }

    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    pub fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }
}

impl<'de> Deserialize<'de> for HttpUrl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl Serialize for HttpUrl {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.as_str().trim_end_matches('/'))
    }
}

pub(crate) fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let text = String::deserialize(deserializer)?;
    let text = text.trim().trim_start_matches("http://").trim_end_matches('/');
    let on_localhost = || {
        let port = text.strip_prefix("localhost:")?.parse().ok()?;
        Some(SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
    };
    text.parse().ok().or_else(on_localhost).ok_or_else(|| {
        D::Error::custom(format!(
            "`{text}` is not an IP address and port; write \"127.0.0.1:8787\""
        ))
    })
}

pub(crate) fn optional_address<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<SocketAddr>, D::Error> {
    address(deserializer).map(Some)
}

/// Origins in the form that browsers send: lower case, with no default port and no slash.
pub(crate) fn origins<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let origin = |text: String| {
        Url::parse(text.trim())
            .ok()
            .filter(|url| matches!(url.path(), "" | "/") && !text.contains('*'))
            .and_then(|url| {
                let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
                Some(format!("{}://{}{port}", url.scheme(), url.host_str()?.to_lowercase()))
            })
            .ok_or_else(|| {
                D::Error::custom(format!(
                    "`{text}` is not an origin; list each one in full, with no path or wildcard, \
                     like \"https://app.example.com\""
                ))
            })
    };
    Vec::deserialize(deserializer)?.into_iter().map(origin).collect()
}

/// A duration where 0 means no limit.
pub(crate) fn optional_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    let duration = match Value::deserialize(deserializer)? {
        Value::Integer(0) => Some(Duration::ZERO),
        Value::String(text) => humantime::parse_duration(text.trim()).ok(),
        _ => None,
    };
    match duration {
        Some(duration) if duration <= LONGEST => Ok(Some(duration).filter(|d| !d.is_zero())),
        Some(_) => Err(D::Error::custom("expected a duration of at most 365 days")),
        None => Err(D::Error::custom("expected a duration with a unit, like \"30s\" or \"5m\"")),
    }
}

/// For a key whose 0 means something other than its absence.
pub(crate) fn stated_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    optional_duration(deserializer).map(|duration| Some(duration.unwrap_or_default()))
}

pub(crate) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    optional_duration(deserializer)?
        .ok_or_else(|| D::Error::custom("this cannot be 0; give a duration, like \"30s\""))
}

pub(crate) fn write_duration<S: Serializer>(
    duration: &Duration,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_duration(*duration))
}

pub(crate) fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let bytes = match Value::deserialize(deserializer)? {
        Value::Integer(bytes) => u64::try_from(bytes).ok(),
        Value::String(text) => text.trim().parse().ok().map(|size: bytesize::ByteSize| size.0),
        _ => None,
    };
    bytes
        .filter(|bytes| (1 << 10..=1 << 40).contains(bytes))
        .and_then(|bytes| usize::try_from(bytes).ok())
        .ok_or_else(|| D::Error::custom("expected a size from 1KiB to 1TiB, like \"16MiB\""))
}

pub(crate) fn one_or_more<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<String>, D::Error> {
    let list = match Value::deserialize(deserializer)? {
        Value::String(one) => Some(vec![one]),
        more => more.try_into().ok(),
    };
    let is_filled = |list: &Vec<String>| !list.is_empty() && list.iter().all(|it| !it.is_empty());
    list.filter(is_filled)
        .ok_or_else(|| D::Error::custom("expected a string, or a list of strings"))
}
