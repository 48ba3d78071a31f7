//! `jangate config set`, with Jan's flags.

use std::io::{self, Write};

use anyhow::Context;
use jangate_config::Environment;
use jangate_config::jan_file::ProviderEdit;

#[derive(clap::Args)]
pub(crate) struct SetArgs {
    /// The provider's name
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    provider: String,
    #[arg(long)]
    api_key: Option<String>,
    #[arg(long)]
    base_url: Option<String>,
    /// A model that it serves; may be repeated, and replaces the list
    #[arg(long = "model", value_name = "MODEL")]
    models: Vec<String>,
    /// `anthropic` for the Messages API [default: chat completions]
    #[arg(long)]
    api_type: Option<String>,
}

pub(crate) fn run(
    SetArgs { provider, api_key, base_url, models, api_type }: SetArgs,
) -> anyhow::Result<()> {
    let edit = ProviderEdit { name: provider, api_key, base_url, api_type, models };
    let path = edit.apply(Environment::of_this_process().home().context("HOME is not set")?)?;
    Ok(writeln!(io::stdout(), "saved {}", path.display())?)
}
