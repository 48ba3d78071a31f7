//! The note in the data folder that tells local commands where the gateway listens.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{fs, io};

use jangate_config::Server;
use serde::{Deserialize, Serialize};

const FILE_NAME: &str = "address.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Note {
    version: u32,
    address: SocketAddr,
}

/// Removes the note when dropped, unless another gateway has replaced it.
pub(crate) struct Published {
    path: PathBuf,
    address: SocketAddr,
}

pub(crate) fn publish(data_dir: &Path, address: SocketAddr) -> io::Result<Published> {
    let path = data_dir.join(FILE_NAME);
    fs::write(&path, serde_json::to_string(&Note { version: FORMAT_VERSION, address })?)?;
    Ok(Published { path, address })
}

impl Drop for Published {
    fn drop(&mut self) {
        if read(&self.path) == Some(self.address) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn read(path: &Path) -> Option<SocketAddr> {
    let note: Note = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    (note.version == FORMAT_VERSION).then_some(note.address)
}

/// Where this machine reaches its gateway.
pub(crate) fn local(server: &Server) -> SocketAddr {
    let mut address = read(&server.data_dir.join(FILE_NAME)).unwrap_or(server.listen);
    if address.ip().is_unspecified() {
        let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
        address.set_ip(if address.is_ipv4() { v4 } else { v6 });
    }
    address
}
