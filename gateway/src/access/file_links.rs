//! The links that let their bearer download one shared file as its user, for a few minutes.

use std::time::Duration;

use jangate_auth::{FilePass, Identity};
use jangate_protocol::gateway::{ErrorKind, Refusal};

use super::Access;
use crate::clock::shared_time;

const LIFE: Duration = Duration::from_secs(5 * 60);

impl Access {
    /// A signature, and when it expires, in milliseconds since the Unix epoch. Where no profile
    /// has files there may be no key, and it is then one that nothing accepts.
    pub(crate) fn sign_file_link(
        &self,
        reader: &Identity,
        profile: &str,
        file_id: &str,
    ) -> (String, u64) {
        let pass = FilePass::new(reader, profile, (shared_time() + LIFE).as_millis() as u64);
        let signature = self.keys().for_files.as_ref().map(|key| key.sign(file_id, &pass));
        (signature.unwrap_or_default(), pass.expires_at)
    }

    /// Whom the link was made for, and in which profile. Use the identity for that file alone.
    pub(crate) fn honour_file_link(
        &self,
        file_id: &str,
        signature: &str,
    ) -> Result<(Identity, String), Refusal> {
        let refuse = |why| ErrorKind::Unauthenticated.because(why);
        let pass = self.keys().for_files.as_ref().and_then(|key| key.read(file_id, signature));
        let pass = pass.ok_or_else(|| refuse("the link's signature does not match"))?;
        if shared_time() >= Duration::from_millis(pass.expires_at) {
            let expired = refuse("the link has expired; ask for a new one");
            return Err(pass.reader.as_admitted().attribute(expired));
        }
        self.revocations.check_are_known()?;
        Ok((self.honour(&pass.reader)?, pass.profile))
    }
}
