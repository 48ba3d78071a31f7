//! nginx as a file server that takes uploads, and a large file for it.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use jangate_harness::free_localhost_address;
use tempfile::TempDir;

use crate::process::Running;
use crate::target::listening;

pub(crate) const MIB: usize = 1 << 20;

pub(crate) fn random_bytes(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::fill(&mut bytes);
    bytes
}

pub(crate) struct Nginx {
    _process: Running,
    folder: TempDir,
    pub(crate) address: SocketAddr,
}

impl Nginx {
    /// Its folder is on the file system that a gateway's is on.
    pub(crate) fn start() -> Result<Self> {
        let (folder, address) = (TempDir::new()?, free_localhost_address());
        let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path {it};"))
            .join(" ");
        // With its default buffer it would write an upload in pieces of 8 KiB.
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{ access_log off; {temp_paths} server {{
               listen {address}; root files; sendfile on;
               dav_methods PUT; client_max_body_size 0; client_body_buffer_size 1m;
             }} }}"
        );
        fs::write(folder.path().join("nginx.conf"), config)?;
        fs::create_dir(folder.path().join("files"))?;
        let mut command = Command::new("nginx");
        command.arg("-p").arg(folder.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
        Ok(Self { _process: listening(&mut command, address)?, folder, address })
    }

    /// The file that it serves as `/name`.
    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join("files").join(name)
    }
}
