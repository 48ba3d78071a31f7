//! Which addresses are this machine's.

use url::{Host, Url};

/// Whether `url` can lead only to this machine.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name.strip_suffix('.').unwrap_or(name) == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => {
            address.to_canonical().is_loopback() || address.is_unspecified()
        }
        None => false,
    }
}

/// A proxy would send these addresses to its own machine, so HTTP clients must not use one for them.
pub fn bypasses_proxy(url: &Url) -> bool {
    is_loopback(url) || url.domain().is_some_and(|name| name.ends_with(".localhost"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_this_machine_counts_and_no_lookalike_does() {
        let own = "LocalHost localhost. a.localhost 127.0.0.1 127.8.0.2 0.0.0.0 [::1] [::] \
                   [::ffff:127.0.0.1]";
        let others = "localhost.example.com notlocalhost 127.0.0.1.example.com 10.0.0.1 [::2]";
        for (hosts, expected) in [(own, true), (others, false)] {
            for host in hosts.split(' ') {
                let url = format!("http://{host}:1/").parse().unwrap();
                assert_eq!(bypasses_proxy(&url), expected, "{host}");
            }
        }
    }
}
