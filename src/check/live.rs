//! `jangate config check --live`: tries each model that a profile names, and says what works.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::ensure;
use jangate_config::{Config, DEMO_MODEL, Profile};
use jangate_protocol::printable;

use super::trial::Trial;

pub(super) async fn check(config: &Config, timeout: Duration) -> anyhow::Result<()> {
    let (mut out, mut seen, mut failures) = (io::stdout(), BTreeSet::new(), 0);
    for (name, profile) in &config.profiles {
        let mut models = profile.allowed_models().filter(|it| !it.ends_with('*')).peekable();
        if models.peek().is_none() {
            writeln!(out, "profile {name}: not tried, as it names no model in full")?;
        }
        if profile.command.is_some() {
            writeln!(
                out,
                "profile {name}: its command is not run; the embedded runtime tries its providers"
            )?;
        }
        for model in models.filter(|model| seen.insert(*model)) {
            let (works, lines) = try_model(profile, model, timeout).await;
            failures += usize::from(!works);
            let text = profile.providers.mask(format!("model {model}: {}", lines.join("\n  ")));
            writeln!(out, "{}", printable(&text))?;
        }
    }
    ensure!(failures == 0, "{failures} of {} models failed", seen.len());
    Ok(())
}

/// Returns whether the model may be used, and the lines to print.
async fn try_model(profile: &Profile, model: &str, timeout: Duration) -> (bool, Vec<String>) {
    if model == DEMO_MODEL {
        return (true, vec!["the offline demo, which needs no provider".into()]);
    }
    if profile.providers.choose(model).is_none() {
        return (true, vec!["not tried, as only the profile's command knows its provider".into()]);
    }
    // A fallback would hide this model's failure. Each is an allowed model, and has its own trial.
    let (mut trial, providers) = (Trial::default(), profile.providers.without_fallbacks());
    let failure = match tokio::time::timeout(timeout, trial.run(&providers, model)).await {
        Ok(outcome) => outcome.err().map(|error| format!("{error:#}")),
        Err(_) => {
            let hint = trial
                .last_retry
                .take()
                .unwrap_or_else(|| "if the model is only slow, raise --timeout".into());
            Some(format!("no answer within {}; {hint}", humantime::format_duration(timeout)))
        }
    };
    let verdict = match (&failure, trial.has_called_tool) {
        (None, true) => "works: it called a tool, and took the result".into(),
        (None, false) => "answers, but did not call the tool that it was asked to".into(),
        (Some(why), true) => format!("FAILED after it called a tool: {why}"),
        (Some(why), false) => format!("FAILED: {why}"),
    };
    (failure.is_none(), std::iter::once(verdict).chain(trial.notices).collect())
}
