//! `sslmode`, and a private root.

use std::fs;
use std::path::Path;

use super::common::*;
use crate::support::*;

/// Makes `NAME.pem` and `NAME.key`.
pub async fn certificate(folder: &Path, name: &str, more: &str) {
    let request = format!(
        "req -x509 -nodes -newkey ec -pkeyopt group:P-256 -subj /CN={name} \
         -out {name}.pem -keyout {name}.key {more}"
    );
    let (code, _, stderr) =
        outcome(isolated("openssl", folder).args(request.split_whitespace())).await;
    assert_eq!(code, 0, "{stderr}");
}

/// Has Postgres show a certificate for `name`, which `root.pem` has signed.
async fn show_certificate(postgres: &mut Postgres, folder: &Path, name: &str) {
    let signed = "-CA root.pem -CAkey root.key -addext basicConstraints=CA:FALSE";
    certificate(folder, "server", &format!("{signed} -addext subjectAltName={name}")).await;
    let read = |file| fs::read_to_string(folder.join(file)).unwrap();
    postgres.use_tls(&read("server.pem"), &read("server.key")).await;
}

fn setup(postgres: &Postgres, query: &str) -> Setup {
    Setup::new().set("store.url", &format!("{}{query}", postgres.url()))
}

/// Has a gateway store a run, and returns whether Postgres saw its connections encrypted.
async fn is_encrypted(postgres: &Postgres, query: &str) -> bool {
    let encrypted = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
        WHERE backend_type = 'client backend' AND application_name <> 'psql'";
    until_it_says("earlier connections to end", async || postgres.sql(encrypted).await.is_empty())
        .await;
    let gateway = setup(postgres, query).start().await;
    gateway.runs().start(json!({"input": "hello"})).await.result().await;
    let seen = postgres.sql(encrypted).await;
    assert!(seen == "t" || seen == "f", "{query}: {seen}");
    seen == "t"
}

async fn assert_refuses(postgres: &Postgres, query: &str, words: &str) {
    let log = refusal(setup(postgres, query)).await;
    assert!(log.contains("store.url") && log.contains(words), "{query}: {log}");
}

#[tokio::test]
#[ignore = "needs Postgres and openssl"]
async fn each_mode_encrypts_and_verifies_as_libpq_does() {
    let (mut postgres, folder) = (Postgres::start_unsynced().await, tempfile::tempdir().unwrap());
    let folder = folder.path();
    certificate(folder, "root", "").await;
    certificate(folder, "other", "").await;
    let mode = |mode, root| format!("?sslmode={mode}&sslrootcert={}/{root}", folder.display());

    assert!(!is_encrypted(&postgres, "").await);
    assert_refuses(&postgres, "?sslmode=require", "TLS").await;

    let own_name = format!("IP:{}", postgres.address.ip());
    show_certificate(&mut postgres, folder, &own_name).await;
    for query in ["", "?sslmode=require", &mode("verify-full", "root.pem")] {
        assert!(is_encrypted(&postgres, query).await, "{query}");
    }
    assert!(!is_encrypted(&postgres, "?sslmode=disable").await);
    for verifying in ["verify-ca", "verify-full"] {
        assert_refuses(&postgres, &mode(verifying, "other.pem"), "certificate").await;
    }
    assert_refuses(&postgres, "?sslmode=verify-full", "certificate").await;
    assert_refuses(&postgres, &mode("verify-full", "absent.pem"), "absent.pem").await;
    assert_refuses(&postgres, &mode("verify-full", "root.key"), "root.key").await;

    show_certificate(&mut postgres, folder, "DNS:another.test").await;
    assert_refuses(&postgres, &mode("verify-full", "root.pem"), "another.test").await;
    assert!(is_encrypted(&postgres, &mode("verify-ca", "root.pem")).await);
}
