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
    sign_unchecked(settings, subject, scopes, ttl)
}

/// Signs even if `settings` turn local tokens off.
pub(crate) fn sign_unchecked(
    settings: &Settings,
    subject: &str,
    scopes: &[String],
    ttl: Duration,
) -> anyhow::Result<String> {
    Ok(LocalKey::of_node(&settings.server, &settings.cluster)?.sign(subject, scopes, ttl)?)
}
