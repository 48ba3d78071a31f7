//! `/readyz`, under a gateway that is bound by its folders' modes.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::support::*;

#[tokio::test]
async fn readiness_fails_while_a_folder_that_leases_need_cannot_be_used() {
    let gateway = Setup::with_builtins().unprivileged().start().await;
    let project = PathBuf::from(gateway.workbench("alice").await.shell("pwd").await.trim());
    let users = project.ancestors().nth(3).unwrap();
    for (folder, mode, key) in [
        (users, 0o000, "server.users_dir"),
        (users, 0o500, "server.users_dir"),
        (&gateway.data_dir().join("run"), 0o000, "server.data_dir"),
    ] {
        let newcomer = gateway.token_for(&format!("new to {key} at {mode}"), &[]).await;
        let is_ready = async || gateway.get(gateway.url("/readyz")).await.0 == 200;
        until_it_says("readiness", is_ready).await;
        fs::set_permissions(folder, Permissions::from_mode(mode)).unwrap();
        let (status, why) = gateway.get(gateway.url("/readyz")).await;
        assert_eq!((status, why), (503, format!("{key} cannot be written: permission denied\n")));
        assert_eq!(gateway.try_connect("/v1/rpc", &newcomer).await.err().unwrap().0, 503);
        fs::set_permissions(folder, Permissions::from_mode(0o700)).unwrap();
        until_it_says("readiness", is_ready).await;
        until_it_says("a lease", async || gateway.try_connect("/v1/rpc", &newcomer).await.is_ok())
            .await;
    }
}
