//! A profile's `network`: which hosts and addresses its sandbox may reach. No I/O.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use toml::Value;
use url::Host;

/// Each is a first address and the length of its prefix. The ranges for documentation are missing
/// on purpose: no real network uses them, so tests can.
const NOT_PUBLIC: [([u8; 4], u32); 12] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure's agent for virtual machines.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([224, 0, 0, 0], 3),
];

#[derive(Debug, Clone, Default, PartialEq)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "bool"))]
pub enum Network {
    #[default]
    Closed,
    /// These, through the gateway's proxy.
    Hosts(Vec<HostRule>),
    /// All that the machine can reach, with no proxy.
    Host,
}

#[derive(Debug, Clone, PartialEq)]
pub struct HostRule {
    hosts: Hosts,
    /// `None` is any.
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq)]
enum Hosts {
    Any,
    /// The names that end in a dot and this.
    Beneath(String),
    One(Host),
}

/// A host in one spelling: lower case, ASCII, no dot at its end, and an address as an address.
pub fn parse_host(text: &str) -> Option<Host> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    match Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? {
        Host::Domain(name) if name.len() > 253 || !name.bytes().all(is_plain) => None,
        Host::Domain(name) if name.split('.').any(str::is_empty) => None,
        Host::Ipv6(address) => Some(host_at(address.into())),
        host => Some(host),
    }
}

fn host_at(address: IpAddr) -> Host {
    match address.to_canonical() {
        IpAddr::V4(address) => Host::Ipv4(address),
        IpAddr::V6(address) => Host::Ipv6(address),
    }
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => NOT_PUBLIC.iter().all(|(first, prefix)| {
            (address.to_bits() ^ u32::from_be_bytes(*first)).leading_zeros() < *prefix
        }),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let inner = |shift: u32| Ipv4Addr::from_bits((address.to_bits() >> shift) as u32).into();
    match address.segments() {
        // NAT64 and 6to4 lead to the IPv4 address inside them.
        [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_public(inner(0)),
        [0x2002, ..] => is_public(inner(80)),
        // Teredo, and other protocols' own.
        [0x2001, 0..0x200, ..] => false,
        [first, ..] => first >> 13 == 1,
    }
}

impl HostRule {
    const EVERY_PUBLIC_HOST: Self = Self { hosts: Hosts::Any, port: None };

    fn parse(text: &str) -> Result<Self, String> {
        let malformed = || {
            format!(
                "`{text}` is not a host; write \"example.com\", \"*.example.com\", \"10.0.0.5:8080\" \
                 or \"[fd00::5]:8080\", with no scheme or path"
            )
        };
        let (name, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((name, port)) => (name, Some(port.parse().map_err(|_| malformed())?)),
            None => (text, None),
        };
        let hosts = match (name, name.strip_prefix("*.").map(parse_host)) {
            ("*", _) => Hosts::Any,
            (_, Some(Some(Host::Domain(suffix)))) => Hosts::Beneath(suffix),
            _ => Hosts::One(parse_host(name).ok_or_else(malformed)?),
        };
        let rule = Self { hosts, port };
        match rule.address() {
            Some(address) if port.is_none() && !is_public(address) => {
                Err(format!("`{text}` is not public, so it needs its port, as in \"{text}:8080\""))
            }
            _ => Ok(rule),
        }
    }

    fn address(&self) -> Option<IpAddr> {
        match self.hosts {
            Hosts::One(Host::Ipv4(address)) => Some(address.into()),
            Hosts::One(Host::Ipv6(address)) => Some(address.into()),
            _ => None,
        }
    }

    fn covers(&self, host: &Host, port: u16) -> bool {
        self.port.is_none_or(|it| it == port)
            && match (&self.hosts, host) {
                (Hosts::Any, _) => true,
                (Hosts::Beneath(suffix), Host::Domain(name)) => {
                    name.strip_suffix(suffix).is_some_and(|rest| rest.ends_with('.'))
                }
                (Hosts::Beneath(_), _) => false,
                (Hosts::One(one), _) => one == host,
            }
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::Any => f.write_str("*"),
            Hosts::Beneath(suffix) => write!(f, "*.{suffix}"),
            Hosts::One(host) => host.fmt(f),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl Network {
    fn rules(&self) -> &[HostRule] {
        match self {
            Self::Hosts(rules) => rules,
            Self::Closed | Self::Host => &[],
        }
    }

    /// Whether the proxy may look this host up. Each of its addresses must then be allowed too.
    pub fn allows_host(&self, host: &Host, port: u16) -> bool {
        self.rules().iter().any(|rule| rule.covers(host, port))
    }

    pub fn allows_address(&self, address: SocketAddr) -> bool {
        let very =
            HostRule { hosts: Hosts::One(host_at(address.ip())), port: Some(address.port()) };
        is_public(address.ip()) || self.rules().contains(&very)
    }

    /// Whether a port of the gateway's own loopback is listed.
    pub fn lists_loopback(&self) -> bool {
        self.rules().iter().filter_map(HostRule::address).any(|it| it.is_loopback())
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Closed => "no network",
            Self::Hosts(rules) if rules.contains(&HostRule::EVERY_PUBLIC_HOST) => "public hosts",
            Self::Hosts(_) => "listed hosts",
            Self::Host => "this machine's whole network",
        })
    }
}

impl<'de> Deserialize<'de> for Network {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const EXPECTED: &str = "expected a list of hosts, true for every public host, false, \
                                or \"host\" for all that this machine can reach";
        let rule = |it: &Value| HostRule::parse(it.as_str().ok_or(EXPECTED)?.trim());
        match Value::deserialize(deserializer)? {
            Value::Boolean(false) => Ok(Self::Closed),
            Value::Boolean(true) => Ok(Self::Hosts(vec![HostRule::EVERY_PUBLIC_HOST])),
            Value::String(word) if word == "host" => Ok(Self::Host),
            Value::Array(hosts) if hosts.is_empty() => Ok(Self::Closed),
            Value::Array(hosts) => {
                hosts.iter().map(rule).collect::<Result<_, _>>().map(Self::Hosts)
            }
            _ => Err(EXPECTED.into()),
        }
        .map_err(D::Error::custom)
    }
}

impl Serialize for Network {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Closed => serializer.serialize_bool(false),
            Self::Hosts(rules) => serializer.collect_seq(rules.iter().map(ToString::to_string)),
            Self::Host => serializer.serialize_str("host"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn network(list: &str) -> Network {
        Network::Hosts(list.split(' ').map(|it| HostRule::parse(it).unwrap()).collect())
    }

    #[test]
    fn a_list_covers_its_hosts_in_any_spelling_and_no_others() {
        let network = network("Example.com *.example.org:443 bücher.example 10.0.0.5:80");
        let allows = |text: &str| {
            let (host, port) = text.rsplit_once(':').unwrap();
            parse_host(host).is_some_and(|it| network.allows_host(&it, port.parse().unwrap()))
        };
        let listed = "example.com:1 EXAMPLE.com.:443 a.b.example.org:443 xn--bcher-kva.example:80 \
                      0xa.0.0.5:80 [::ffff:10.0.0.5]:80";
        listed.split(' ').for_each(|it| assert!(allows(it), "{it}"));
        let others = "a.example.com:1 example.com.evil.test:1 example.org:443 badexample.org:443 \
                      a.example.org:80 .example.org:443 10.0.0.5:81";
        others.split(' ').for_each(|it| assert!(!allows(it), "{it}"));
    }

    #[test]
    fn an_address_that_is_not_public_must_be_listed_with_its_port() {
        let network = network("* 10.0.0.5:80 [fd00::5]:80");
        let allows = |text: &str| network.allows_address(text.parse().unwrap());
        let allowed = "10.0.0.5:80 [::ffff:10.0.0.5]:80 [fd00::5]:80 203.0.113.9:1 172.32.0.1:1 \
                       100.128.0.1:1 [2001:db8::1]:1 [64:ff9b::203.0.113.9]:1";
        allowed.split(' ').for_each(|it| assert!(allows(it), "{it}"));
        let refused = "10.0.0.5:81 127.0.0.2:80 0.0.0.0:80 169.254.0.1:80 172.31.0.1:80 \
                       192.168.1.1:80 100.127.0.1:80 224.0.0.1:80 255.255.255.255:80 [::1]:80 \
                       [::]:80 [fe80::1]:80 [fd00::6]:80 [ff02::1]:80 [::ffff:127.0.0.1]:80 \
                       [::127.0.0.1]:80 [64:ff9b::10.0.0.5]:80 [2002:7f00:1::]:80 [2001::1]:80";
        refused.split(' ').for_each(|it| assert!(!allows(it), "{it}"));
    }

    #[test]
    fn an_entry_that_could_match_nothing_is_refused() {
        for text in ["", "https://a.test", "a.test/simple", "a*.test", "*.1.2.3.4", "a:b", "::1"] {
            assert!(HostRule::parse(text).unwrap_err().contains("not a host"), "{text}");
        }
        assert!(HostRule::parse("10.0.0.5").unwrap_err().contains("needs its port"));
    }
}
