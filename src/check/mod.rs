//! `jangate config check`.

mod live;
mod trial;

use std::io::{self, Write};

use jangate_config::Config;

use crate::args::CheckArgs;

pub(crate) fn run(
    CheckArgs { file, live, timeout, mut location }: CheckArgs,
) -> anyhow::Result<()> {
    location.config = file.or(location.config);
    let sources = location.sources();
    let config = Config::resolve(sources.load()?, &sources.env)?;
    let sandboxes = jangate_gateway::check(&config)?;

    let mut out = io::stdout();
    writeln!(out, "the config is valid")?;
    writeln!(out, "listen: {}", config.server.listen)?;
    writeln!(out, "data folder: {}", config.server.data_dir.display())?;
    for warning in &config.warnings {
        writeln!(out, "{warning}")?;
    }
    for (name, profile) in &config.profiles {
        let program = profile.command.as_ref().map(|(program, _)| program.display().to_string());
        let runtime = program.as_deref().unwrap_or("the embedded runtime");
        let model = profile.model.as_deref().unwrap_or("its own default model");
        writeln!(out, "profile {name}: {runtime}, with {model}")?;
        writeln!(out, "  storage: {}", profile.storage.name)?;
        if let Some(sandbox) = sandboxes.get(name) {
            writeln!(out, "  sandbox: {sandbox}")?;
        }
        if let Some(warning) = profile.warning() {
            writeln!(out, "  {warning}")?;
        }
    }
    if live { crate::local::block_on(live::check(&config, timeout)) } else { Ok(()) }
}
