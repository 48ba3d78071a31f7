//! The note in the data folder that tells local commands where the gateway listens.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{fs, io};

use jangate_config::Server;
use serde::{Deserialize, Serialize};

const FILE_NAME: &str = "address.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Addresses {
    version: u32,
    pub(crate) address: SocketAddr,
    pub(crate) admin: Option<SocketAddr>,
}

/// Removes the note when dropped, unless another gateway has replaced it.
pub(crate) struct Published {
    path: PathBuf,
    note: Addresses,
}

pub(crate) fn publish(
    data_dir: &Path,
    address: SocketAddr,
    admin: Option<SocketAddr>,
) -> io::Result<Published> {
    let (path, note) =
        (data_dir.join(FILE_NAME), Addresses { version: FORMAT_VERSION, address, admin });
    fs::write(&path, serde_json::to_string(&note)?)?;
    Ok(Published { path, note })
}

impl Drop for Published {
    fn drop(&mut self) {
        if read(&self.path) == Some(self.note) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn read(path: &Path) -> Option<Addresses> {
    let note: Addresses = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    (note.version == FORMAT_VERSION).then_some(note)
}

/// Where this machine reaches its gateway.
pub(crate) fn local(server: &Server) -> Addresses {
    let configured =
        Addresses { version: FORMAT_VERSION, address: server.listen, admin: server.admin_listen };
    let found = read(&server.data_dir.join(FILE_NAME)).unwrap_or(configured);
    Addresses { address: reachable(found.address), admin: found.admin.map(reachable), ..found }
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
        address.set_ip(if address.is_ipv4() { v4 } else { v6 });
    }
    address
}
