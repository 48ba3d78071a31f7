//! A unified diff, as the old and new texts that an editor compares.

/// One changed part of a file, with the lines around it.
#[derive(Debug, PartialEq)]
pub(super) struct Hunk<'a> {
    pub(super) path: &'a str,
    /// `None` for a new file.
    pub(super) old: Option<String>,
    pub(super) new: String,
}

/// How many lines a range such as `-3,7` has.
fn line_count(range: &str) -> Option<usize> {
    range.split_once(',').map_or(Some(1), |(_, count)| count.parse().ok())
}

/// `None` unless the diff is whole, since a part of a change must not pass for all of it.
pub(super) fn hunks(diff: &str) -> Option<Vec<Hunk<'_>>> {
    let (mut lines, mut hunks) = (diff.split_inclusive('\n').peekable(), Vec::new());
    let (mut path, mut is_new) = (None, false);
    while let Some(line) = lines.next() {
        let line = line.strip_suffix('\n')?;
        if let Some(old) = line.strip_prefix("--- ") {
            is_new = old == "/dev/null";
            path = Some(lines.next()?.strip_prefix("+++ b/")?.strip_suffix('\n')?);
            continue;
        }
        let mut ranges = line.strip_prefix("@@ ")?.split(' ');
        let mut left = [line_count(ranges.next()?)?, line_count(ranges.next()?)?];
        let mut texts = [String::new(), String::new()];
        while left != [0, 0] {
            let (mark, text) = lines.next()?.split_at_checked(1)?;
            let without_end = text.strip_suffix('\n')?;
            let lacks_end =
                lines.next_if(|next| next.starts_with('\\') && next.ends_with('\n')).is_some();
            let sides = match mark {
                "-" => 0..1,
                "+" => 1..2,
                " " => 0..2,
                _ => return None,
            };
            for side in sides {
                left[side] = left[side].checked_sub(1)?;
                texts[side] += if lacks_end { without_end } else { text };
            }
        }
        let [old, new] = texts;
        hunks.push(Hunk { path: path?, old: (!is_new).then_some(old), new });
    }
    Some(hunks).filter(|hunks| !hunks.is_empty())
}
