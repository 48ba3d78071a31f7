//! Logs what a child prints outside the protocol, at a bounded rate and without its keys.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jangate_config::{Profile, Secret};
use jangate_protocol::excerpt;

use crate::current_config::CurrentConfig;

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: u32 = 100;
const MAX_LOGGED_BYTES: usize = 2000;

pub(crate) struct ChildLog {
    pid: i32,
    stream: &'static str,
    credential: Secret,
    /// The version that the child was started with, whose keys a reload may have replaced.
    profile: Arc<Profile>,
    config: CurrentConfig,
    window_start: Instant,
    lines: u32,
}

impl ChildLog {
    pub(crate) fn new(
        pid: i32,
        stream: &'static str,
        credential: Secret,
        profile: Arc<Profile>,
        config: CurrentConfig,
    ) -> Self {
        Self { pid, stream, credential, profile, config, window_start: Instant::now(), lines: 0 }
    }

    pub(crate) fn line(&mut self, line: &[u8]) {
        let Self { pid, stream, .. } = *self;
        if line.trim_ascii().is_empty() {
            return;
        }
        if self.window_start.elapsed() >= WINDOW {
            (self.window_start, self.lines) = (Instant::now(), 0);
        }
        self.lines = self.lines.saturating_add(1);
        if self.lines <= LINES_PER_WINDOW && memchr::memmem::find(line, b"\"jsonrpc\"").is_some() {
            // A damaged or misplaced frame can hold a conversation.
            tracing::warn!(
                pid,
                stream,
                bytes = line.len(),
                "the runtime sent a frame that was not passed on"
            );
        } else if self.lines <= LINES_PER_WINDOW {
            // Twice the limit, so that a key which straddles the limit is still masked.
            let text = String::from_utf8_lossy(&line[..line.len().min(2 * MAX_LOGGED_BYTES)]);
            // A child that is not confined can read a key file, even one that has changed since.
            let config = self.config.get();
            let profiles = std::iter::once(&self.profile).chain(config.profiles.values());
            let text = profiles
                .fold(text.replace(self.credential.expose(), "[secret]"), |text, it| {
                    it.providers.mask(text)
                });
            tracing::warn!(pid, stream, line = excerpt(&text, MAX_LOGGED_BYTES), "runtime output");
        } else if self.lines == LINES_PER_WINDOW + 1 {
            tracing::warn!(pid, stream, "the runtime prints too much; dropping lines for a while");
        }
    }
}
