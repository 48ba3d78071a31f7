//! What the two chat protocols share.
//!
//! A request is read into a [`Post`]. [`plan`] compares its history with an [`Outline`] of the saved
//! thread, and [`ChatStart`] turns the difference into requests for the runtime. The run's
//! journal is folded into [`ChatEvent`]s, which each protocol's [`Encoder`] writes in its own form.

mod answer;
mod batches;
mod decisions;
mod event;
mod export;
mod fingerprints;
mod fold;
mod hindsight;
mod image_digests;
mod outline;
mod paused_message;
mod plan;
mod post;
mod progress;
mod rewrite;
mod saved_steps;
mod start;
mod steps;
mod viewer;

pub use self::answer::{Answer, AnswerError};
pub(crate) use self::decisions::Decision;
pub use self::event::{Approval, ChatEvent};
pub use self::export::{Exporter, Format};
pub(crate) use self::export::{MessageList, MessageWriter};
pub use self::fold::Resume;
pub use self::image_digests::replace_images_with_digests;
pub use self::outline::Outline;
pub(crate) use self::paused_message::PausedMessage;
pub use self::plan::{Plan, PostLimits, plan};
pub use self::post::Post;
pub(crate) use self::post::{Conversation, Exchange, Intent, MAX_MESSAGE_BYTES, MessageReader};
pub use self::progress::ChatProgress;
pub use self::rewrite::Rewriter;
pub use self::saved_steps::SavedSteps;
pub use self::start::{ChatStart, PendingHistory};
pub(crate) use self::steps::Steps;
pub use self::viewer::{ChatViewer, Encoder, Sse};
