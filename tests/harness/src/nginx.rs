//! Real nginx, with its default settings plus the upgrade headers.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use tokio::process::{Child, Command};

use crate::{Gateway, eventually, free_localhost_address};

/// Proxies to `upstreams` in turn, until the process is dropped. `listen` is added to the end of
/// the `listen` directive, and may go on with more directives.
pub async fn nginx(folder: &Path, upstreams: &[SocketAddr], listen: &str) -> (Child, SocketAddr) {
    // The test certificate names 127.0.0.1.
    let address = free_localhost_address();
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
