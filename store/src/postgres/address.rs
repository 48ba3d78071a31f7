//! Reading a Postgres URL. No error repeats any of it, since a mistake can put the password anywhere.

use std::error::Error;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::tls::{Check, Trust};

const EXPECTED: &str = "expected a URL like \"postgres://USER:PASSWORD@HOST:5432/DATABASE\", \
                        with any @ / ? or % in the password percent-encoded";
const DEFAULT_PORT: u16 = 5432;
/// The options that the driver has, beside those that are read here.
const OPTIONS: &str = "application_name, channel_binding, connect_timeout, dbname, host, hostaddr, keepalives, \
                       keepalives_idle, keepalives_interval, keepalives_retries, load_balance_hosts, options, \
                       password, port, sslnegotiation, target_session_attrs, tcp_user_timeout, user";

pub(super) struct Address {
    pub(super) config: Config,
    pub(super) trust: Trust,
    /// For messages.
    pub(super) hosts: String,
}

impl Address {
    pub(super) fn parse(url: &str) -> Result<Self, String> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let rest = base.strip_prefix("postgres://").or(base.strip_prefix("postgresql://"));
        let (authority, database) =
            rest.map(|it| it.split_once('/').unwrap_or((it, ""))).ok_or(EXPECTED)?;
        // The rest of such a password would be taken for a host, and shown.
        if authority.matches('@').count() > 1 || database.contains('@') {
            return Err(EXPECTED.into());
        }
        let (mut mode, mut root, mut kept) = ("prefer", None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = value,
                Some(("sslrootcert", path)) => {
                    root = Some(percent_decode_str(path).decode_utf8_lossy())
                }
                Some((name, _)) if OPTIONS.split(", ").any(|it| it == name) => kept.push(pair),
                _ => {
                    return Err(format!(
                        "{EXPECTED}. After its ? it can have sslmode, sslrootcert, {OPTIONS}"
                    ));
                }
            }
        }
        // As in libpq, naming a root is enough to have it checked.
        let unless_named = match root.as_deref() {
            None => Check::Nothing,
            Some("system") => Check::IssuerAndName,
            Some(_) => Check::Issuer,
        };
        let (mode, check) = match mode {
            "disable" => (SslMode::Disable, Check::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, unless_named),
            "require" => (SslMode::Require, unless_named),
            "verify-ca" if unless_named == Check::Issuer => (SslMode::Require, Check::Issuer),
            // Anyone can get a certificate from a public root, so only its name says anything.
            "verify-ca" | "verify-full" => (SslMode::Require, Check::IssuerAndName),
            _ => return Err("sslmode is disable, prefer, require, verify-ca or verify-full".into()),
        };
        let base = base.strip_suffix('/').unwrap_or(base);
        let mut config: Config = format!("{base}?{}", kept.join("&")).parse().map_err(
            |error: tokio_postgres::Error| {
                // The driver names the option, and never its value.
                error.source().map_or(EXPECTED.into(), |cause| format!("{cause}; {EXPECTED}"))
            },
        )?;
        config.ssl_mode(mode);
        if config.get_application_name().is_none() {
            config.application_name("jangate");
        }
        let hosts = hosts(&config).ok_or(EXPECTED)?;
        let root = root.filter(|it| it != "system").map(|path| PathBuf::from(&*path));
        Ok(Self { config, trust: Trust { check, root }, hosts })
    }
}

fn hosts(config: &Config) -> Option<String> {
    let port = |index| config.get_ports().get(index).or(config.get_ports().first()).copied();
    let name = |(index, host): (usize, &Host)| match host {
        Host::Tcp(name) => format!("{name}:{}", port(index).unwrap_or(DEFAULT_PORT)),
        Host::Unix(folder) => folder.display().to_string(),
    };
    let names: Vec<_> = config.get_hosts().iter().enumerate().map(name).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mode_and_the_root_decide_what_is_checked() {
        for (query, mode, check) in [
            ("", SslMode::Prefer, Check::Nothing),
            ("?sslmode=disable&sslrootcert=/r", SslMode::Disable, Check::Nothing),
            ("?sslmode=require", SslMode::Require, Check::Nothing),
            ("?sslmode=require&sslrootcert=/r", SslMode::Require, Check::Issuer),
            ("?sslrootcert=/r&sslmode=verify-ca", SslMode::Require, Check::Issuer),
            ("?sslmode=verify-ca", SslMode::Require, Check::IssuerAndName),
            ("/?sslmode=verify-full&connect_timeout=9", SslMode::Require, Check::IssuerAndName),
        ] {
            let Address { config, trust, hosts } =
                Address::parse(&format!("postgres://u:p%40@a,b:1/db{query}")).unwrap();
            assert_eq!((config.get_ssl_mode(), trust.check), (mode, check), "{query}");
            assert_eq!(
                (config.get_dbname(), config.get_password()),
                (Some("db"), Some(&b"p@"[..]))
            );
            assert_eq!(hosts, "a:5432, b:1");
        }
    }

    #[test]
    fn a_mistaken_url_is_refused_without_any_of_its_password() {
        for url in [
            "hunter2",
            "redis://u:hunter2@h",
            "postgres://u:a@hunter2@h/db",
            "postgres://u:1/hunter2@h/db",
            "postgres://u:1?hunter2=@h/db",
            "postgres://u:hunter2/db",
            "postgres://u:hunter2@/db",
            "postgres://u:hunter2@h/db?sslmode=hunter2",
        ] {
            let error = Address::parse(url).err().expect(url);
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
