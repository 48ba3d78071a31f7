//! What a model's name says of it.

use jangate_config::ReasoningEffort as Effort;

use super::Quirk::{self, *};

/// The major and the minor number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::provider) struct Version(pub(in crate::provider) u8, pub(in crate::provider) u8);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::provider) enum Family {
    Gpt(Version),
    /// o1, o3 and o4.
    OSeries,
    Claude(Version),
    Gemini(Version),
    Other,
}

impl Family {
    /// The name may have a router's prefix or a date, as `us.anthropic.claude-opus-4-7-20260416` has.
    pub(in crate::provider) fn of(model: &str) -> Self {
        let words = words(model);
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        // A longer number is a date, or in `gpt-35-turbo` an old model.
        let digit = |word: &&str| word.parse::<u8>().ok().filter(|_| word.len() == 1);
        let version = |rest: &[&str]| {
            let minor = rest.get(1).filter(|word| word.len() <= 2 && !word.starts_with('0'));
            Some(Version(digit(rest.first()?)?, minor.and_then(|it| it.parse().ok()).unwrap_or(0)))
        };
        let family = |at: usize| match &words[at..] {
            ["gpt", rest @ ..] => version(rest).map(Self::Gpt),
            ["o1" | "o3" | "o4", ..] if at == 0 || words[at - 1] == "openai" => Some(Self::OSeries),
            // The version comes before the model's own name, or after it.
            ["claude", rest @ ..] => {
                version(rest).or_else(|| version(rest.get(1..)?)).map(Self::Claude)
            }
            ["gemini", rest @ ..] => version(rest).map(Self::Gemini),
            _ => None,
        };
        // An open model that was trained on another's answers is often named after it.
        let is_namesake = words.iter().any(|word| word.starts_with("distill") || *word == "gguf");
        (0..words.len()).find_map(family).filter(|_| !is_namesake).unwrap_or(Self::Other)
    }
}

/// The words of the name after its last slash, in lower case.
fn words(model: &str) -> Vec<String> {
    let name = model.rsplit('/').next().unwrap_or(model);
    name.split(|it: char| !it.is_ascii_alphanumeric()).map(str::to_lowercase).collect()
}

/// The quirks that vendors document for the model's family.
pub(super) fn quirks_of(model: &str) -> Vec<Quirk> {
    let words = words(model);
    let is = |names: &[&str]| words.iter().any(|word| names.contains(&word.as_str()));
    // A router such as OpenRouter passes a chat on to Responses, where tools and reasoning go together.
    let is_routed = model.contains('/');
    let rules = match Family::of(model) {
        Family::Gpt(version) if version < Version(5, 0) => vec![(NoEffort, true)],
        Family::Gpt(_) if is(&["chat"]) => vec![(MaxCompletionTokens, true)],
        Family::Gpt(version) => {
            let always_reasons = version == Version(5, 0)
                || is(&["astra", "rosalind", "pro"])
                || version >= Version(6, 1) && is(&["sol"]);
            vec![
                (MaxCompletionTokens, true),
                (NoSamplingWhileReasoning, true),
                (ReasonsByDefault, always_reasons || version >= Version(5, 5)),
                (Lacks(Effort::None), always_reasons),
                (Lacks(Effort::Minimal), version > Version(5, 0)),
                (Lacks(Effort::Xhigh), version < Version(5, 2)),
                (Lacks(Effort::Max), version < Version(6, 0)),
                (ChatToolsNeedExplicitNone, version >= Version(5, 6)),
                (NoChatToolsWhileReasoning, version >= Version(5, 4) && !is_routed),
            ]
        }
        Family::OSeries => {
            let lacking = [Effort::None, Effort::Minimal, Effort::Xhigh, Effort::Max].map(Lacks);
            return [MaxCompletionTokens, NoTemperature, NoTopP]
                .into_iter()
                .chain(lacking)
                .collect();
        }
        Family::Claude(version) => {
            let always_thinks =
                is(&["fable", "mythos"]) || version >= Version(5, 5) && !is(&["haiku"]);
            vec![
                (NoEffort, version < Version(3, 7)),
                (NoTemperature, version >= Version(4, 7)),
                (NoTemperatureAboveOne, true),
                (NoTopP, version >= Version(4, 7)),
                (NoTopPWithTemperature, version >= Version(4, 1)),
                (NoSamplingWhileReasoning, true),
                (Lacks(Effort::None), always_thinks),
                (Lacks(Effort::Minimal), true),
                (Lacks(Effort::Xhigh), version < Version(4, 7)),
                (Lacks(Effort::Max), version < Version(4, 6)),
            ]
        }
        Family::Gemini(version) => vec![
            (NoEffort, version < Version(2, 5)),
            (Lacks(Effort::None), version >= Version(3, 0) || is(&["pro"])),
            (
                Lacks(Effort::Minimal),
                version >= Version(3, 7) || version >= Version(3, 0) && is(&["pro"]),
            ),
            // Gemini 2.5 takes a number of model tokens, which any effort can be turned into.
            (Lacks(Effort::Xhigh), version.0 == 3),
            (Lacks(Effort::Max), version >= Version(3, 0)),
        ],
        Family::Other => {
            vec![
                (NeedsReasoningContent, is(&["deepseek"]) && is(&["v4", "reasoner"])),
                (Lacks(Effort::Minimal), is(&["deepseek"])),
            ]
        }
    };
    rules.into_iter().filter_map(|(quirk, holds)| holds.then_some(quirk)).collect()
}

#[cfg(test)]
mod tests {
    use super::Family::*;
    use super::*;

    #[test]
    fn a_family_is_found_under_any_prefix_or_date() {
        for (name, family) in [
            ("gpt-5.4-mini-2026-03-17", Gpt(Version(5, 4))),
            ("gpt-5-2025-08-07", Gpt(Version(5, 0))),
            ("openai/gpt-6-luna:nitro", Gpt(Version(6, 0))),
            ("us.openai.GPT-6.2-sol", Gpt(Version(6, 2))),
            ("openai/o3-mini", OSeries),
            ("us.anthropic.claude-opus-4-7-20260416-v1:0", Claude(Version(4, 7))),
            ("anthropic/claude-sonnet-4.6", Claude(Version(4, 6))),
            ("claude-sonnet-4-20250514", Claude(Version(4, 0))),
            ("claude-3-5-haiku", Claude(Version(3, 5))),
            ("claude-fable-5@default", Claude(Version(5, 0))),
            ("models/gemini-3.1-pro-preview", Gemini(Version(3, 1))),
            ("gpt-oss-120b", Other),
            ("gpt-35-turbo", Other),
            ("marco-o1", Other),
            ("Qwen3-Claude-4.5-Opus-Distilled", Other),
            ("claude", Other),
            ("", Other),
        ] {
            assert_eq!(Family::of(name), family, "{name}");
        }
    }
}
