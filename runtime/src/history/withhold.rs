//! What a model has refused, and is therefore not sent again. It all stays in the history.

use jangate_protocol::content::{Content, ImageUrl, Part, Upload};
use jangate_protocol::excerpt;
use jangate_protocol::threads::EarlierCall;
use serde::{Deserialize, Serialize};

use super::entry::REASONING_CONTENT;
use super::{Answer, Body, Entry, History, describe_calls};

/// A turn that was too large for the model is later sent with this many bytes of each message.
const SENT_OF_OVERSIZED_TEXT: usize = 1024;
pub(super) const IMAGE_WITHHELD: &str =
    "(An image is left out here, because you cannot be shown it.)";
const PDF_WITHHELD: &str = "(A PDF is left out here, because you cannot be shown it.)";
const TEXT_WITHHELD: &str = "(This is left out, because your provider refused it.)";

/// What a model refused, in a turn that failed for that reason.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub(crate) model: String,
    pub(crate) of: Refused,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Refused {
    Images,
    Size,
    /// The provider's filter stopped the answer. With the same text, it would stop later ones too.
    Text,
}

/// A change to what a model is sent of an entry and of all before it. A remedy on a question changes
/// only its uploads, which the agent can still read in the project.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Remedy {
    pub(crate) model: String,
    /// No user message follows a result directly, even within the running turn.
    pub(crate) strict_roles: bool,
    /// Each answer has `reasoning_content`, whoever wrote it. DeepSeek demands that.
    pub(crate) reasoning_on_all: bool,
    /// The provider is not asked to cache the prompt. Some compatible servers refuse that field.
    pub(crate) no_cache: bool,
    pub(crate) no_images: bool,
    /// Of an upload, only its path is sent.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) no_uploads: bool,
    pub(crate) no_reasoning: bool,
    /// Leaves out what earlier turns added after the last answer, since no model has accepted it.
    pub(crate) no_unanswered: bool,
}

impl Remedy {
    pub(crate) fn of_images(model: &str) -> Self {
        Self { model: model.into(), no_images: true, ..Self::default() }
    }

    pub(crate) fn of_uploads(model: &str) -> Self {
        Self { model: model.into(), no_uploads: true, ..Self::default() }
    }

    /// The remedies to try for a refusal with this message: each alone, mildest first, and then all.
    pub(crate) fn each(model: &str, words: &str) -> Vec<Self> {
        let none = || Self { model: model.into(), ..Self::default() };
        let wants_reasoning = words.contains(REASONING_CONTENT) || words.contains("passed back");
        let mut each = vec![
            // Only if it is named. Working by chance, it would make the rest of the thread cost more.
            Self { no_cache: words.contains("cache_control"), ..none() },
            Self { strict_roles: true, ..none() },
            // Most providers refuse this field, so it is not tried blindly.
            Self { reasoning_on_all: wants_reasoning, ..none() },
            Self { no_reasoning: true, ..none() },
            Self::of_images(model),
            Self::of_uploads(model),
            Self { no_unanswered: true, ..none() },
        ];
        each.push(Self { reasoning_on_all: false, ..each.iter().fold(none(), Self::and) });
        each
    }

    pub(crate) fn and(self, other: &Self) -> Self {
        Self {
            model: self.model,
            strict_roles: self.strict_roles || other.strict_roles,
            reasoning_on_all: self.reasoning_on_all || other.reasoning_on_all,
            no_cache: self.no_cache || other.no_cache,
            no_images: self.no_images || other.no_images,
            no_uploads: self.no_uploads || other.no_uploads,
            no_reasoning: self.no_reasoning || other.no_reasoning,
            no_unanswered: self.no_unanswered || other.no_unanswered,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Text {
    Whole,
    Start,
    Withheld,
}

/// An entry, and how much of it one model is sent.
#[derive(Clone, Copy)]
pub(super) struct Shown<'a> {
    pub(super) entry: &'a Entry,
    pub(super) has_reasoning: bool,
    pub(super) needs_reasoning_content: bool,
    /// For a result: whether a user message may directly follow it, as Jan sends a steer. An order
    /// that the model has accepted stays, so that later requests begin with the same bytes.
    pub(super) may_precede_user: bool,
    has_images: bool,
    has_uploaded_images: bool,
    has_uploads: bool,
    text: Text,
}

/// Where the backward walk is, for `no_unanswered`. That withholds the entries between the remedy's
/// turn and the last answer before it.
#[derive(Clone, Copy, PartialEq)]
enum Unanswered {
    Sent,
    InOwnTurn,
    Withheld,
}

impl History {
    /// Records `remedy` on the newest entry, beside any that it has.
    pub(crate) fn add_remedy(&mut self, remedy: &Remedy) {
        if let Some(newest) = self.entries.last_mut() {
            newest.remedy = Some(newest.remedy.iter().fold(remedy.clone(), Remedy::and));
        }
    }

    /// Reads the history as it would be after [`Self::add_remedy`], and leaves it unchanged.
    pub(crate) fn with_remedy<T>(&mut self, remedy: &Remedy, read: impl FnOnce(&Self) -> T) -> T {
        let before = self.entries.last().and_then(|newest| newest.remedy.clone());
        self.add_remedy(remedy);
        let result = read(self);
        if let Some(newest) = self.entries.last_mut() {
            newest.remedy = before;
        }
        result
    }

    /// The remedies that lose no content. They also apply to the entries after their own.
    pub(super) fn lasting_remedy(&self, model: &str) -> Remedy {
        let remedies = self.entries.iter().filter_map(|it| it.remedy.as_ref());
        let Remedy { strict_roles, reasoning_on_all, no_cache, .. } =
            remedies.filter(|it| it.model == model).fold(Remedy::default(), Remedy::and);
        Remedy { strict_roles, reasoning_on_all, no_cache, ..Remedy::default() }
    }

    /// Repeats its author's lasting remedies on the answer, so that a summary does not lose them.
    pub(crate) fn add_answer(&mut self, answer: Answer) {
        let remedy = answer.author.as_ref().and_then(|model| {
            let lasting = self.lasting_remedy(model);
            (lasting != Remedy::default()).then(|| Remedy { model: model.clone(), ..lasting })
        });
        self.entries.push(Entry { remedy, ..Entry::new(Body::Answer(answer)) });
    }

    /// Goes backwards, since refusals and remedies are recorded after what they concern.
    pub(super) fn shown_to(&self, model: &str) -> Vec<Shown<'_>> {
        let (mut later, mut refused) = (Remedy::default(), None);
        let (mut is_running, mut unanswered) = (true, Unanswered::Sent);
        let lasting = self.lasting_remedy(model);
        // Whether this model wrote the turn's next answer, and so has accepted what comes before it.
        let mut is_accepted = false;
        let mut shown = Vec::new();
        for entry in self.uncovered().iter().rev() {
            let is_question = entry.question().is_some();
            if let Some(end) = &entry.end {
                refused = end.refusal.as_ref().filter(|it| it.model == model).map(|it| it.of);
                (is_running, is_accepted) = (false, false);
            }
            let own = entry.remedy.as_ref().filter(|it| it.model == model);
            let with_own = own.into_iter().fold(later.clone(), Remedy::and);
            let no_images =
                if is_question { later.no_images && !is_running } else { with_own.no_images };
            later = with_own;
            // Withheld text is withheld from every model, since later answers were written without it.
            match &entry.remedy {
                _ if entry.answer().is_some() => unanswered = Unanswered::Sent,
                Some(it) if it.no_unanswered && unanswered == Unanswered::Sent => {
                    unanswered = Unanswered::InOwnTurn;
                }
                _ => {}
            }
            let text = match (unanswered, refused) {
                (Unanswered::Withheld, _) | (_, Some(Refused::Text)) => Text::Withheld,
                (_, Some(Refused::Size)) => Text::Start,
                _ => Text::Whole,
            };
            let is_own = entry.answer().is_some_and(|it| it.author.as_deref() == Some(model));
            let may_precede_user = (is_running || is_accepted) && !lasting.strict_roles;
            shown.push(Shown {
                entry,
                has_reasoning: is_own && !later.no_reasoning && text == Text::Whole,
                needs_reasoning_content: lasting.reasoning_on_all,
                may_precede_user,
                has_images: !no_images && refused.is_none(),
                has_uploaded_images: !later.no_images && refused.is_none(),
                has_uploads: !later.no_uploads && text == Text::Whole,
                text,
            });
            // A blank answer is not sent, so what follows it would come directly after the result.
            if entry.answer().is_some_and(|it| !is_blank(it)) {
                is_accepted = is_own;
            }
            if is_question {
                (refused, is_running, is_accepted) = (None, false, false);
                if unanswered == Unanswered::InOwnTurn {
                    unanswered = Unanswered::Withheld;
                }
            }
        }
        shown.reverse();
        shown
    }

    /// Whether a model may be sent more of some upload than its path.
    pub(crate) fn has_uploaded_data(&self) -> bool {
        let contents = self.uncovered().iter().filter_map(Entry::content);
        contents.flat_map(Content::uploads).any(Upload::has_data)
    }

    /// The uncovered entries as plain text, one each, for a summary.
    pub(crate) fn as_text(&self, model: &str, count: usize) -> Vec<String> {
        let line = |shown: &Shown| {
            let content = shown.entry.content();
            let mut said = content.map(|it| shown.cut(&it.plain())).unwrap_or_default();
            said.extend(content.into_iter().flat_map(Content::uploads).map(Upload::note));
            match &shown.entry.body {
                Body::Input(input) if input.earlier_calls.is_empty() => format!("User: {said}\n"),
                Body::Input(input) => {
                    format!("User: {said}\n{}\n", shown.calls(&input.earlier_calls))
                }
                Body::Result(result) => format!("Tool result ({:?}): {said}\n", result.status),
                Body::Answer(answer) => {
                    let calls = answer.calls.iter().map(|it| {
                        format!(" [calls {} {}]", it.name, shown.arguments(&it.arguments))
                    });
                    format!("Assistant: {said}{}\n", calls.collect::<String>())
                }
            }
        };
        self.shown_to(model).iter().take(count).map(line).collect()
    }
}

fn is_blank(answer: &Answer) -> bool {
    answer.calls.is_empty() && answer.content.as_ref().is_none_or(|it| it.text().trim().is_empty())
}

impl Shown<'_> {
    pub(super) fn cut(&self, text: &str) -> String {
        match self.text {
            Text::Whole => text.into(),
            Text::Start => excerpt(text, SENT_OF_OVERSIZED_TEXT),
            Text::Withheld => TEXT_WITHHELD.into(),
        }
    }

    /// A call's arguments may be shortened but are never withheld, or the model might repeat the call.
    pub(super) fn arguments(&self, text: &str) -> String {
        if self.text == Text::Start { self.cut(text) } else { text.into() }
    }

    pub(super) fn calls(&self, calls: &[EarlierCall]) -> String {
        let shown =
            calls.iter().map(|it| EarlierCall { result: self.cut(&it.result), ..it.clone() });
        describe_calls(&shown.collect::<Vec<_>>())
    }

    /// Drops blank parts, which Anthropic refuses, and labels each image and PDF with its true type.
    pub(super) fn content(&self, content: &Content) -> Content {
        let parts = match content {
            Content::Text(text) => return Content::Text(self.cut(text)),
            Content::Parts(parts) => parts,
        };
        let keeps_images = self.has_images && self.text == Text::Whole;
        let part = |part: &Part| match part {
            Part::Upload { upload } => upload.for_model().filter(|part| {
                self.has_uploads && (self.has_uploaded_images || part.url().is_none())
            }),
            Part::Text { text } => (!text.trim().is_empty()).then(|| part.clone()),
            Part::ImageUrl { image_url } => Some(match image_url.split() {
                Ok((mime_type, data)) if keeps_images => {
                    let detail = image_url.detail.clone();
                    Part::ImageUrl {
                        image_url: ImageUrl { detail, ..ImageUrl::new(mime_type, data) },
                    }
                }
                _ => Part::Text { text: IMAGE_WITHHELD.into() },
            }),
            Part::File { file } => Some(match keeps_images.then(|| file.labelled()) {
                Some(Ok(file)) => Part::File { file },
                _ => Part::Text { text: PDF_WITHHELD.into() },
            }),
        };
        let note = |part: &Part| match part {
            Part::Upload { upload } => Some(Part::Text { text: upload.note() }),
            _ => None,
        };
        let parts =
            Content::Parts(parts.iter().flat_map(|it| [note(it), part(it)]).flatten().collect());
        // A model without vision may take no parts at all.
        if parts.attachments().next().is_some() {
            parts
        } else {
            Content::Text(self.cut(&parts.text()))
        }
    }
}
