//! Walks a folder for `find` and `grep`, and skips what git ignores.
//!
//! The walk goes through `Dir`, because a link could lead a walk by path out of the project.

use std::path::Path;
use std::time::{Duration, Instant};

use globset::{GlobBuilder, GlobMatcher};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::lookalike::as_typed;
use super::project::{MAX_FOLDER_ENTRIES, Place, read_file};
use super::text_file::TextFile;
use crate::tools::ToolError;

const TIME_LIMIT: Duration = Duration::from_secs(20);
const MAX_DEPTH: usize = 64;
const MAX_IGNORE_RULES: usize = 2000;
pub(super) const NARROW_THE_SEARCH: &str = "narrow the search";

/// Calls `visit` with each file that matches `glob`, in order, until it returns false.
pub(super) fn walk(
    place: &Place,
    glob: &str,
    visit: &mut dyn FnMut(&Path) -> bool,
) -> Result<(), ToolError> {
    if !place.base.metadata(&place.path).map_err(|error| ToolError::io(place, error))?.is_dir() {
        visit(&place.path);
        return Ok(());
    }
    // A bare name matches at any depth.
    let glob = match glob.trim_start_matches("./") {
        "" => "**".into(),
        glob if glob.contains('/') => glob.into(),
        name => format!("**/{name}"),
    };
    let glob = GlobBuilder::new(&glob).literal_separator(true).build();
    let glob = glob
        .map_err(|error| ToolError::Refused(format!("the glob cannot be used: {error}")))?
        .compile_matcher();
    let mut walk =
        Walk { place, glob, visit, ignores: Vec::new(), deadline: Instant::now() + TIME_LIMIT };
    let above: Vec<&Path> = place.path.ancestors().skip(1).collect();
    walk.ignores = above.into_iter().rev().map(|folder| walk.rules_of(folder)).collect();
    if !walk.folder(&place.path, 0) && Instant::now() >= walk.deadline {
        return Err(ToolError::Refused(format!(
            "the search took over {} seconds; {NARROW_THE_SEARCH}",
            TIME_LIMIT.as_secs()
        )));
    }
    Ok(())
}

struct Walk<'a> {
    place: &'a Place,
    glob: GlobMatcher,
    visit: &'a mut dyn FnMut(&Path) -> bool,
    /// The `.gitignore` of each folder that the walk is in, outermost first.
    ignores: Vec<Gitignore>,
    deadline: Instant,
}

impl Walk<'_> {
    fn rules_of(&self, folder: &Path) -> Gitignore {
        let mut rules = GitignoreBuilder::new(folder);
        let file = read_file(&self.place.base, &folder.join(".gitignore")).unwrap_or_default();
        for line in TextFile::decode(&file).unwrap_or_default().text.lines().take(MAX_IGNORE_RULES)
        {
            let _ = rules.add_line(None, line);
        }
        rules.build().unwrap_or_else(|_| Gitignore::empty())
    }

    fn is_wanted(&self, path: &Path) -> bool {
        let path = path.strip_prefix(&self.place.path).unwrap_or(path).as_os_str();
        self.glob.is_match(path) || !path.is_ascii() && self.glob.is_match(as_typed(path))
    }

    /// False if the walk is to stop.
    fn folder(&mut self, folder: &Path, depth: usize) -> bool {
        let entries = self
            .place
            .base
            .read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .take(MAX_FOLDER_ENTRIES);
        let mut entries: Vec<_> =
            entries.filter_map(|it| Some((it.file_name(), it.file_type().ok()?))).collect();
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        self.ignores.push(self.rules_of(folder));
        let goes_on = entries.into_iter().all(|(name, kind)| {
            let path = folder.join(&name);
            let mut verdicts =
                self.ignores.iter().rev().map(|rules| rules.matched(&path, kind.is_dir()));
            if name == ".git" || verdicts.find(|it| !it.is_none()).is_some_and(|it| it.is_ignore())
            {
                return true;
            }
            Instant::now() < self.deadline
                && if kind.is_dir() {
                    depth >= MAX_DEPTH || self.folder(&path, depth + 1)
                } else {
                    !self.is_wanted(&path) || (self.visit)(&path)
                }
        });
        self.ignores.pop();
        goes_on
    }
}
