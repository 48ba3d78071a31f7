//! Text as the index searches it, in scripts with spaces and without.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

const MAX_TERMS: usize = 128;
const MAX_WORD_BYTES: usize = 64;
/// Words that would match any English text.
const COMMON_WORDS: &str = "the and for are was were you your that this with what which who how why \
    when where can could would should does did have has not but from about please tell \
    am an as at be by do he hi if in is it me my no of ok on or so to up us we";

/// Matches text in scripts that have no spaces between words, and in Korean, which joins particles
/// to words.
static UNSPACED: LazyLock<Regex> = LazyLock::new(|| {
    let scripts =
        ["Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan"];
    let scripts = scripts.map(|script| format!(r"\p{{scx={script}}}")).concat();
    Regex::new(&format!(r"[[{scripts}]&&[\pL\pM]]+")).expect("the pattern is fixed")
});

fn letters(run: &str) -> Vec<String> {
    run.chars().filter(|c| c.is_alphabetic()).map(String::from).collect()
}

fn replace_unspaced<'a>(text: &'a str, mut with: impl FnMut(&str) -> String) -> Cow<'a, str> {
    // Most processes then never compile the pattern.
    if text.is_ascii() {
        return text.into();
    }
    UNSPACED.replace_all(text, |run: &regex::Captures| format!(" {} ", with(&run[0])))
}

/// SQLite splits at spaces, so each letter of a script without them is made a word.
pub(super) fn searchable(text: &str) -> Cow<'_, str> {
    replace_unspaced(text, |run| letters(run).join(" "))
}

/// An FTS5 query for any word of `text`, or any two neighbouring letters of a script without spaces.
pub(super) fn query(text: &str) -> Option<String> {
    let mut terms = Vec::new();
    let rest = replace_unspaced(text, |run| {
        let letters = letters(run);
        terms.extend(letters.windows(letters.len().clamp(1, 2)).map(|pair| pair.join(" ")));
        String::new()
    });
    let is_useful = |word: &&str| {
        word.chars().nth(1).is_some()
            && word.len() <= MAX_WORD_BYTES
            && !COMMON_WORDS.split(' ').any(|it| it.eq_ignore_ascii_case(word))
    };
    let words = rest.split(|c: char| !c.is_alphanumeric()).filter(is_useful).map(String::from);
    // Quoted, so that nothing in a user's text is query syntax.
    let terms: Vec<_> = words.chain(terms).take(MAX_TERMS).map(|it| format!("\"{it}\"")).collect();
    (!terms.is_empty()).then(|| terms.join(" OR "))
}
