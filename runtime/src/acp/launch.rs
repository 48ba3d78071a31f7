//! The job that runs a session's agent: its arguments, variables, files and sandbox.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use jangate_config::{ApiType, jan_file};
use jangate_os::{Job, JobKind, Mechanism, Network, find_program, program_files, real_path};

use super::session::BridgedSession;
use super::tool_server::ToolServer;
use crate::sandbox;

/// In the user's folder. The first has a home for each agent.
const HOMES: &str = "agents";
const WORKSPACE: &str = "workspace";
const DEFAULT_VARIABLES: [(&str, &str); 2] = [("LANG", "C.UTF-8"), ("SHELL", "/bin/bash")];

/// Writes the agent's files. Blocks briefly.
pub(super) fn job(session: &BridgedSession, tool_server: &ToolServer) -> io::Result<Job> {
    let BridgedSession { shared, acp, providers, model, tools, .. } = session;
    let (settings, config) = (&tools.settings, tool_server.folder().join("config"));
    let mut values = acp.placeholders(providers, model).map_err(io::Error::other)?;
    values.insert("config".into(), config.to_string_lossy().into());
    let filled = |text: &String| fill_in(text, &values);

    let (program, args) =
        shared.command.split_first().ok_or_else(|| io::Error::other("no program"))?;
    let program = find_program(program.as_ref())
        .ok_or_else(|| io::Error::other(format!("`{program}` is not a program that can be run")))?;
    let pair = |(name, value): (&str, &str)| (OsString::from(name), OsString::from(value));
    let mut env: BTreeMap<_, _> =
        DEFAULT_VARIABLES.map(pair).into_iter().chain(std::env::vars_os()).collect();
    let of_model = providers.choose(model).and_then(|it| providers.by_name.get(it.provider));
    for (name, value) in of_model.into_iter().flat_map(|it| model_variables(it.api())) {
        env.extend(values.get(value).map(|value| pair((name, value))));
    }

    let mut texts = Vec::new();
    for (path, text) in acp.config_files.iter().map(|(path, text)| (Path::new(path), filled(text)))
    {
        match path.is_absolute() {
            true => texts.push((path.into(), text)),
            false => write_file(&config.join(path), &text)?,
        }
    }
    let (mut folder, mut confinement) = (PathBuf::from(tools.project.name()), None);
    if let Some(own_home) = shared.home.as_deref().filter(|_| settings.hosted) {
        let user = real_path(&jan_file::user_link(own_home));
        let home = user.join(HOMES).join(&acp.name);
        DirBuilder::new().recursive(true).mode(0o700).create(&home)?;
        env.insert("HOME".into(), home.clone().into());
        folder = user.join(WORKSPACE);
        if let Some(bubblewrap) = settings.bubblewrap.clone() {
            let disk = sandbox::disk_limit(settings, Some(own_home));
            let inside =
                sandbox::confinement(settings, Mechanism::Bubblewrap(bubblewrap), home, disk);
            let inside = confinement.insert(inside);
            inside
                .readable
                .extend([tool_server.folder().into(), tool_server.relay_program().into()]);
            inside.readable.extend(program_files(&program));
            inside.texts = texts;
            // Even with no `network`, it has the broker.
            if let (Network::Closed, Some(access)) =
                (&inside.network, sandbox::gateway_access(settings))
            {
                inside.network = Network::Gateway(access);
            }
            env.extend([pair(("TMPDIR", "/tmp"))]);
        }
    }
    env.extend(acp.env.iter().map(|(name, value)| pair((name, &filled(value)))));
    let args = args.iter().map(|it| filled(it).into()).collect();
    // A link to it may lie in a folder that the sandbox does not have.
    let program = if confinement.is_some() && program.is_symlink() && is_package(&program) {
        real_path(&program)
    } else {
        program
    };
    confinement.iter_mut().for_each(|it| it.readable.push(program.clone()));
    Ok(Job {
        kind: JobKind::Agent,
        program,
        args,
        env: env.into_iter().collect(),
        folder,
        confinement,
    })
}

/// What a vendor's SDKs read, each with its placeholder. The gateway has set them for the default model.
fn model_variables(api: ApiType) -> [(&'static str, &'static str); 3] {
    match api {
        ApiType::Openai | ApiType::OpenaiResponses => [
            ("OPENAI_BASE_URL", "base_url"),
            ("OPENAI_API_KEY", "api_key"),
            ("OPENAI_MODEL", "model"),
        ],
        ApiType::Anthropic => [
            ("ANTHROPIC_BASE_URL", "root_url"),
            ("ANTHROPIC_API_KEY", "api_key"),
            ("ANTHROPIC_MODEL", "model"),
        ],
        ApiType::Google => [
            ("GOOGLE_GEMINI_BASE_URL", "root_url"),
            ("GEMINI_API_KEY", "api_key"),
            ("GEMINI_MODEL", "model"),
        ],
    }
}

/// npm links its programs, which find their packages by their real path.
fn is_package(program: &Path) -> bool {
    real_path(program).ancestors().any(|it| it.ends_with("node_modules"))
}

fn write_file(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::write(path, text)
}

/// A `${NAME}` that is no placeholder stays, since the agent may have a use for it.
fn fill_in(text: &str, values: &BTreeMap<String, String>) -> String {
    values
        .iter()
        .fold(text.into(), |text, (name, value)| text.replace(&format!("${{{name}}}"), value))
}
