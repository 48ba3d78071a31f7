//! The key in the data folder that signs `jangate token`'s tokens.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use aws_lc_rs::hmac;
use jangate_config::{Cluster, Server, read_text};
use jsonwebtoken::{EncodingKey, Header, get_current_timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::ClusterKey;

/// Both the issuer and the audience of local tokens.
pub const LOCAL_ISSUER: &str = "jangate";

/// The user that commands and the console link sign in as.
pub const LOCAL_SUBJECT: &str = "local";

const FILE_NAME: &str = "signing-key.json";
const FORMAT_VERSION: u32 = 1;
const SECRET_BYTES: usize = 32;

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct KeyError {
    path: PathBuf,
    problem: String,
}

#[derive(Serialize, Deserialize)]
struct KeyFile {
    version: u32,
    #[serde(default)]
    secret: String,
}

pub struct LocalKey {
    pub(crate) secret: Vec<u8>,
}

impl LocalKey {
    /// The key that a node with these settings uses.
    pub fn of_node(server: &Server, cluster: &Cluster) -> Result<Self, KeyError> {
        let Some(path) = &cluster.secret_file else { return Self::open(&server.data_dir) };
        let shared =
            ClusterKey::open(path).map_err(|problem| KeyError { path: path.clone(), problem })?;
        Ok(Self::of_cluster(&shared))
    }

    /// Derives the key from a cluster's secret, so that all nodes accept the same tokens.
    pub fn of_cluster(shared: &ClusterKey) -> Self {
        Self { secret: shared.prove(&["local tokens"]).into() }
    }

    pub fn exists_in(data_dir: &Path) -> bool {
        // If the folder cannot be read, opening the key says why.
        data_dir.join(FILE_NAME).try_exists().unwrap_or(true)
    }

    /// Reads the key in `data_dir`, making one first if there is none.
    pub fn open(data_dir: &Path) -> Result<Self, KeyError> {
        let path = data_dir.join(FILE_NAME);
        if !path.exists()
            && let Err(error) = create(data_dir, &path)
        {
            return Err(KeyError { path, problem: format!("cannot make a signing key: {error}") });
        }
        read(&path).map_err(|problem| KeyError { path, problem })
    }

    /// A secret for one purpose, whose signatures are useless for any other.
    pub(crate) fn derive(&self, purpose: &str) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.secret), purpose.as_bytes())
    }

    pub fn sign(&self, subject: &str, scopes: &[String], ttl: Duration) -> io::Result<String> {
        let now = get_current_timestamp();
        let claims = json!({
            "iss": LOCAL_ISSUER,
            "aud": LOCAL_ISSUER,
            "sub": subject,
            "scope": scopes.join(" "),
            "jti": hex::encode(random::<16>()?),
            "iat": now,
            "exp": now.saturating_add(ttl.as_secs()),
        });
        EncodingKey::from_secret(&self.secret)
            .and_then(|key| jsonwebtoken::encode(&Header::default(), &claims, &key))
            .map_err(io::Error::other)
    }
}

pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

/// `serve` and `token` may race to create the key. The first complete file wins.
fn create(data_dir: &Path, path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
    let key = KeyFile { version: FORMAT_VERSION, secret: hex::encode(random::<SECRET_BYTES>()?) };
    let mut file = tempfile::NamedTempFile::new_in(data_dir)?;
    writeln!(file, "{}", serde_json::to_string(&key)?)?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}

fn read(path: &Path) -> Result<LocalKey, String> {
    let damaged = || "damaged; restore it, or delete it to make a new key and void old tokens";
    let text = read_text(path).map_err(|error| format!("cannot read it: {error}"))?;
    let file: KeyFile = serde_json::from_str(&text).map_err(|_| damaged())?;
    if file.version != FORMAT_VERSION {
        return Err(format!("format version {} needs a newer jangate", file.version));
    }
    let secret = hex::decode(file.secret).ok().filter(|secret| secret.len() >= SECRET_BYTES);
    Ok(LocalKey { secret: secret.ok_or_else(damaged)? })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn racing_openers_agree_on_one_private_key() {
        let folder = tempfile::tempdir().unwrap();
        let data_dir = folder.path().join("new");
        let secrets: Vec<_> = std::thread::scope(|scope| {
            let openers = [(); 8].map(|()| scope.spawn(|| LocalKey::open(&data_dir).unwrap()));
            openers.map(|opener| opener.join().unwrap().secret).into()
        });
        assert!(secrets.iter().all(|secret| *secret == secrets[0]));
        let mode = fs::metadata(data_dir.join(FILE_NAME)).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }

    #[test]
    fn version_1_opens_and_a_bad_file_is_named_and_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(FILE_NAME);
        fs::write(&path, format!(r#"{{"version":1,"secret":"{}"}}"#, "07".repeat(32))).unwrap();
        assert_eq!(LocalKey::open(folder.path()).unwrap().secret, [7; 32]);

        for (content, cause) in
            [("", "damaged"), (r#"{"version":1}"#, "damaged"), (r#"{"version":2}"#, "newer")]
        {
            fs::write(&path, content).unwrap();
            let error = LocalKey::open(folder.path()).err().unwrap().to_string();
            assert!(error.contains(FILE_NAME) && error.contains(cause), "{error}");
            assert_eq!(fs::read_to_string(&path).unwrap(), content);
        }
    }
}
