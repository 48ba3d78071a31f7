//! Messages and descriptors between the steps of a job.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(3));

/// Its length comes first, so that the reader takes no byte of what follows it.
pub(super) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let json = serde_json::to_vec(message)?;
    Ok([&(json.len() as u64).to_ne_bytes()[..], &json].concat())
}

/// `None` if the writer left without sending one.
pub(super) fn receive<T: DeserializeOwned>(mut from: impl Read) -> io::Result<Option<T>> {
    let (mut length, mut json) = ([0; 8], Vec::new());
    if from.read_exact(&mut length).is_err() {
        return Ok(None);
    }
    from.take(u64::from_ne_bytes(length)).read_to_end(&mut json)?;
    Ok(Some(serde_json::from_slice(&json)?))
}

/// Sends up to three, with a short text that must not be empty.
pub(super) fn send_descriptors(to: impl AsFd, text: &str, all: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(all));
    sendmsg(to, &[IoSlice::new(text.as_bytes())], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Both are empty if the sender has left.
pub(super) fn receive_descriptors(from: impl AsFd) -> io::Result<(String, Vec<OwnedFd>)> {
    let (mut space, mut text) = ([MaybeUninit::uninit(); CONTROL_BYTES], [0; 256]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let into = &mut [IoSliceMut::new(&mut text)];
    let length = recvmsg(from, into, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
    let descriptors = control.drain().flat_map(|message| match message {
        RecvAncillaryMessage::ScmRights(all) => all.collect(),
        _ => Vec::new(),
    });
    Ok((String::from_utf8_lossy(&text[..length]).into(), descriptors.collect()))
}
