//! Real nginx, with its default settings plus the upgrade headers.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicU16, Ordering};

use tokio::process::{Child, Command};

use super::{Gateway, eventually};

/// On a loopback address of its own, so that no other socket takes the port while it is unused.
pub fn free_address() -> SocketAddr {
    static MADE: AtomicU16 = AtomicU16::new(0);
    let [high, low] = (257 + MADE.fetch_add(1, Ordering::Relaxed)).to_be_bytes();
    TcpListener::bind((Ipv4Addr::new(127, 9, high, low), 0)).unwrap().local_addr().unwrap()
}

/// Round robin over `upstreams`, until the process is dropped. `listen` ends that directive, and may add others.
pub async fn nginx(folder: &Path, upstreams: &[SocketAddr], listen: &str) -> (Child, SocketAddr) {
    // The test certificate names this address.
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|it| format!("{it}_temp_path {it};"))
        .join(" ");
    let servers: String =
        upstreams.iter().map(|address| format!("server {address} max_fails=0;")).collect();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{ access_log off; {temp_paths} upstream nodes {{ {servers} }} server {{ listen {address} {listen}; location / {{
           proxy_pass http://nodes;
           proxy_http_version 1.1;
           proxy_set_header Host $http_host;
           proxy_set_header Upgrade $http_upgrade;
           proxy_set_header Connection upgrade;
         }} }} }}"
    );
    std::fs::write(folder.join("nginx.conf"), config).unwrap();
    let mut command = Command::new("nginx");
    command.arg("-p").arg(folder).args(["-c", "nginx.conf", "-e", "stderr"]);
    let nginx = command.kill_on_drop(true).spawn().expect("nginx is not installed");
    eventually("nginx", || TcpStream::connect(address).is_ok()).await;
    (nginx, address)
}

/// Points `gateway.address` at the proxy.
pub async fn put_nginx_in_front(gateway: &mut Gateway) -> Child {
    let (nginx, address) = nginx(gateway.home(), &[gateway.address], "").await;
    gateway.address = address;
    nginx
}
