//! API keys. Each stands for a grant, which is judged at each use by the config and revocations in force.

mod known;
mod manage;

use jangate_auth::{ApiKey, Grant, Identity, Rejected};
use jangate_protocol::gateway::{ErrorKind, Refusal};
use jangate_store::Error as StoreError;
use jangate_store::api_keys::StoredApiKey;
use tokio::sync::oneshot;

pub(super) use self::known::KnownKeys;
pub(crate) use self::manage::{KeyError, WantedKey};
use super::{Access, refusal_of};
use crate::clock::since_epoch;
use crate::tasks;

/// The end of the year 9999, when a key with no expiry is said to expire. Any client can hold this number.
const NEVER: u64 = 253_402_300_799;

/// All that is kept of a key. Its times are in seconds since the Unix epoch.
pub(crate) struct KeyRecord {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) grant: Grant,
    pub(crate) created_at: u64,
    pub(crate) expires_at: Option<u64>,
}

impl KeyRecord {
    fn read(stored: StoredApiKey) -> Result<Self, Refusal> {
        let StoredApiKey { id, name, grant, created_at, expires_at, .. } = stored;
        let grant = serde_json::from_str(&grant).map_err(|error| Refusal {
            cause: Some(error.to_string()),
            ..ErrorKind::NoCapacity.because(format!("this gateway cannot read the API key {id}"))
        })?;
        Ok(Self { id, name, grant, created_at, expires_at })
    }
}

impl Access {
    pub(super) async fn identify_key(&self, token: &str) -> Result<Identity, Refusal> {
        let key = ApiKey::read(token).map_err(refusal_of)?;
        self.honour_key(&*self.api_keys.find(&key).await?)
    }

    /// Whom the key speaks for today, or why it does not work.
    pub(crate) fn honour_key(&self, key: &KeyRecord) -> Result<Identity, Refusal> {
        let mut identity = self.honour(&key.grant)?;
        identity.expires_at = key.expires_at.unwrap_or(NEVER);
        if identity.expires_at <= since_epoch().as_secs() {
            return Err(identity.attribute(refusal_of(Rejected::Expired)));
        }
        Ok(identity)
    }
}

/// The key may be fine, so its bearer should try again and not throw it away.
fn store_refusal(error: StoreError) -> Refusal {
    let why = match error {
        StoreError::Full => "the gateway cannot store API keys, because its disk is full",
        _ => "the gateway cannot reach its store of API keys",
    };
    Refusal { cause: Some(error.to_string()), ..ErrorKind::NoCapacity.because(why) }
}

/// Runs `work` even if the request that waits for it is dropped. `None` if the gateway stops first.
async fn to_its_end<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> Option<T> {
    let (done, outcome) = oneshot::channel();
    tasks::spawn(async move { drop(done.send(work.await)) });
    outcome.await.ok()
}
