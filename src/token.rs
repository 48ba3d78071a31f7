//! `jangate token`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::ensure;
use jangate_auth::LocalKey;
use jangate_config::Settings;

use crate::args::TokenArgs;

pub(crate) fn run(args: TokenArgs) -> anyhow::Result<()> {
    ensure!(args.ttl.as_secs() > 0, "--ttl must be at least 1s");
    let settings = args.location.sources().load()?;
    let token = sign(&settings, &args.subject, &args.scopes, args.ttl)?;
    Ok(writeln!(io::stdout(), "{token}")?)
}

pub(crate) fn sign(
    settings: &Settings,
    subject: &str,
    scopes: &[String],
    ttl: Duration,
) -> anyhow::Result<String> {
    if !settings.auth.accepts_local_tokens() {
        let why = "local tokens are off; set it to true, or get a token from an issuer";
        return Err(settings.origins.error("auth.local", why).into());
    }
    Ok(LocalKey::of_node(&settings.server, &settings.cluster)?.sign(subject, scopes, ttl)?)
}

/// Signs even if `settings` turn local tokens off, since the gateway may not have read them yet.
/// It makes no key, which a running gateway would not know.
pub(crate) fn sign_with_existing_key(
    settings: &Settings,
    subject: &str,
    scopes: &[String],
    ttl: Duration,
) -> anyhow::Result<String> {
    let Settings { server, cluster, .. } = settings;
    ensure!(
        cluster.secret_file.is_some() || LocalKey::exists_in(&server.data_dir),
        "{} has no signing key; you can also reload with SIGHUP",
        server.data_dir.display()
    );
    Ok(LocalKey::of_node(server, cluster)?.sign(subject, scopes, ttl)?)
}
