//! Reading an open file out, a little ahead of the client.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, stream};
use sha2::{Digest, Sha256};

use super::{FileError, UserFiles};
use crate::telemetry::files::{FileAction, FileName};

/// Each costs a hand-over between threads, and up to three are held at a time.
const CHUNK_BYTES: u64 = 512 * 1024;

pub(crate) struct Download {
    pub(crate) name: String,
    pub(crate) media_type: Option<String>,
    pub(crate) size: u64,
    /// Changes whenever the content does.
    pub(crate) version: String,
    file: Arc<File>,
    name_in_audit: FileName,
    user: Arc<UserFiles>,
}

impl Download {
    /// Blocks.
    pub(super) fn new(
        user: &Arc<UserFiles>,
        file: File,
        name_in_audit: FileName,
        name: String,
        media_type: Option<String>,
    ) -> io::Result<Self> {
        let status = file.metadata()?;
        // A tool can set the time of modification back, but not that of the last change.
        let facts = (status.ino(), status.len(), status.ctime(), status.ctime_nsec());
        let version = hex::encode(&Sha256::digest(format!("{facts:?}"))[..16]);
        let (size, file, user) = (status.len(), Arc::new(file), user.clone());
        Ok(Self { name, media_type, size, version, file, name_in_audit, user })
    }

    /// It fails if the file shrinks, or if the caller's token ends.
    pub(crate) fn read(
        self,
        range: Range<u64>,
        by_link: bool,
    ) -> impl Stream<Item = Result<Bytes, FileError>> {
        let Self { file, name_in_audit, user, .. } = self;
        let bytes = range.end - range.start;
        user.audit(&name_in_audit, FileAction::Downloaded { bytes, by_link });
        let token = user.watch_token();
        let mut reads = range.clone().step_by(CHUNK_BYTES as usize).map(move |offset| {
            let (file, length) = (file.clone(), CHUNK_BYTES.min(range.end - offset));
            user.run(move |_| {
                let mut chunk = vec![0; length as usize];
                file.read_exact_at(&mut chunk, offset)?;
                Ok(Bytes::from(chunk))
            })
        });
        stream::try_unfold((reads.next(), reads, token), |(read, mut reads, mut token)| async {
            let Some(read) = read else { return Ok(None) };
            let chunk = tokio::select! {
                biased;
                refusal = token.ended() => return Err(refusal.into()),
                chunk = read => chunk?,
            };
            Ok(Some((chunk, (reads.next(), reads, token))))
        })
    }
}
