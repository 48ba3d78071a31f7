//! The command line of `jangate files`.

use std::path::PathBuf;

use clap::Subcommand;

use crate::runs::GatewayFlags;

#[derive(clap::Args)]
pub(crate) struct FilesArgs {
    #[command(subcommand)]
    pub(super) command: FilesCommand,
    /// The project, as a session's `cwd` names it
    #[arg(long, global = true, value_name = "PROJECT")]
    pub(super) cwd: Option<String>,
    /// The profile to use
    #[arg(long, global = true)]
    pub(super) profile: Option<String>,
    /// Print JSON instead of text
    #[arg(long, global = true)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) gateway: GatewayFlags,
}

#[derive(Subcommand)]
pub(super) enum FilesCommand {
    /// Upload a file, and print its path in the project
    Put {
        /// The file on this machine; - reads stdin
        local: PathBuf,
        /// Its path in the project, or a folder if that ends in / [default: its name]
        remote: Option<String>,
    },
    /// Download a file. A local file is replaced only once the new one is whole
    Get {
        /// Its path in the project
        remote: String,
        /// A file or folder on this machine; - writes to stdout [default: its name]
        local: Option<PathBuf>,
    },
    /// List a folder
    Ls {
        /// Its path in the project [default: the top]
        folder: Option<String>,
    },
    /// Delete files, links or empty folders
    Rm {
        /// Their paths in the project
        #[arg(required = true)]
        paths: Vec<String>,
        /// Also delete folders with all that is in them
        #[arg(short, long)]
        recursive: bool,
    },
}
