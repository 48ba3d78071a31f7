//! Which folder each storage has, and what a change of config does to that. No I/O.
//!
//! No data is ever moved: a storage is given a folder, and keeps it.

use std::collections::{BTreeMap, BTreeSet};

use jangate_config::Storage;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The version of a storage's layout. The first storage lies in a folder of this name.
pub(super) const LAYOUT: &str = "v1";
const MAX_STEM_CHARS: usize = 40;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Storages {
    /// Each storage's folder, relative to `users_dir`, by the storage's name.
    pub(super) folders: BTreeMap<String, String>,
    /// The storage that each profile had at the last start or reload.
    pub(super) profiles: BTreeMap<String, String>,
}

/// Each profile's storage, by the profile's name.
pub(super) type Wanted<'a> = BTreeMap<&'a str, &'a Storage>;

/// A choice that only the operator can make.
#[derive(Debug, PartialEq)]
pub(super) enum Undecided {
    /// `v1` holds what all profiles shared, and they no longer do.
    OldData,
    /// Nobody could reach the data in `left` any more.
    Stranded { profile: String, left: String },
}

impl Storages {
    /// The next record, for the profiles in `wanted`.
    pub(super) fn for_profiles(
        &self,
        wanted: &Wanted,
        old_data_profile: Option<&str>,
        has_data: impl Fn(&str) -> bool,
    ) -> Result<Self, Undecided> {
        let mut next = self.clone();
        let names: BTreeSet<&str> = wanted.values().map(|storage| &*storage.name).collect();
        if self.folders.is_empty() {
            let first = match old_data_profile.and_then(|profile| wanted.get(profile)) {
                Some(chosen) => &*chosen.name,
                None if names.len() > 1 && has_data(LAYOUT) => return Err(Undecided::OldData),
                // A node of an earlier release shows `v1` to every profile, so the unscoped
                // storage is the safest owner.
                None => &Storage::new(None, None).name,
            };
            let first = names.get(first).or(names.first());
            next.folders.extend(first.map(|name| (name.to_string(), LAYOUT.into())));
        }

        let is_stranded = |name: &str| {
            !names.contains(name) && self.folders.get(name).is_some_and(|folder| has_data(folder))
        };
        let moves = wanted.iter().filter_map(|(profile, storage)| {
            Some((
                *profile,
                self.profiles.get(*profile).filter(|left| is_stranded(left))?,
                *storage,
            ))
        });
        let moves: Vec<_> = moves.collect();
        for (profile, left, entered) in &moves {
            if !entered.is_stated {
                return Err(Undecided::Stranded {
                    profile: (*profile).into(),
                    left: (*left).clone(),
                });
            }
            // Naming a scope's storage keeps its data, if all its profiles move to the same new
            // name and no other storage's profiles do.
            let is_naming = Storage::follows_a_scope(left)
                && !Storage::follows_a_scope(&entered.name)
                && !self.folders.get(&entered.name).is_some_and(|folder| has_data(folder))
                && moves.iter().all(|(_, from, to)| (from == left) == (to.name == entered.name));
            if is_naming && let Some(folder) = next.folders.remove(*left) {
                next.folders.insert(entered.name.clone(), folder);
            }
        }

        for (profile, storage) in wanted {
            if !next.folders.contains_key(&storage.name) {
                next.folders.insert(storage.name.clone(), next.new_folder(&storage.name));
            }
            next.profiles.insert((*profile).into(), storage.name.clone());
        }
        Ok(next)
    }

    /// The folder is derived from the name, so that it is found again if the record is lost.
    fn new_folder(&self, name: &str) -> String {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        let stem: String = name.chars().take(MAX_STEM_CHARS).map(plain).collect();
        let mut digest = Sha256::digest(name);
        loop {
            let folder = format!("storages/{stem}-{}/{LAYOUT}", hex::encode(&digest[..8]));
            if self.folders.values().all(|taken| *taken != folder) {
                return folder;
            }
            digest = Sha256::digest(digest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Starts with profiles written as `NAME`, `NAME@SCOPE` or `NAME=STORAGE`.
    /// Each of `before`'s storages holds data, as `v1` does.
    fn start(
        before: &Storages,
        profiles: &str,
        chosen: Option<&str>,
    ) -> Result<Storages, Undecided> {
        let profiles =
            profiles.split(' ').map(|it| match (it.split_once('='), it.split_once('@')) {
                (Some((name, storage)), _) => (name, Storage::new(Some(storage), None)),
                (_, Some((name, scope))) => (name, Storage::new(None, Some(scope))),
                _ => (it, Storage::new(None, None)),
            });
        let profiles: Vec<_> = profiles.collect();
        let wanted = profiles.iter().map(|(name, storage)| (*name, storage)).collect();
        let has_data =
            |folder: &str| folder == LAYOUT || before.folders.values().any(|it| it == folder);
        before.for_profiles(&wanted, chosen, has_data)
    }

    fn after(starts: &[&str]) -> Result<Storages, Undecided> {
        starts.iter().try_fold(Storages::default(), |before, it| start(&before, it, Some("a")))
    }

    fn folder<'a>(storages: &'a Storages, profile: &str) -> &'a str {
        &storages.folders[&storages.profiles[profile]]
    }

    #[test]
    fn old_data_is_adopted_only_where_its_owner_is_clear() {
        let first = |profiles, chosen| start(&Storages::default(), profiles, chosen);
        for one_storage in ["a b", "a@hr b@hr", "a=all b=all", "a@hr b=scope:hr"] {
            let storages = first(one_storage, None).unwrap();
            assert_eq!([folder(&storages, "a"), folder(&storages, "b")], [LAYOUT; 2]);
        }
        for several in ["a b@hr", "a@it b@hr", "a=hr b@hr", "a b@unscoped", "a@HR b@hr"] {
            assert_eq!(first(several, None), Err(Undecided::OldData));
            let storages = first(several, Some("b")).unwrap();
            assert!(folder(&storages, "b") == LAYOUT && folder(&storages, "a") != LAYOUT);
            assert_eq!(start(&storages, several, Some("a")), Ok(storages));
        }
    }

    #[test]
    fn a_new_scope_may_not_strand_data_unless_the_storage_is_stated() {
        for (before, changed, left) in [
            ("a", "a@hr", "unscoped"),
            ("a@hr", "a@people", "scope:hr"),
            ("a@hr b", "a b", "scope:hr"),
            ("a=team", "a", "team"),
        ] {
            let stranded = Undecided::Stranded { profile: "a".into(), left: left.into() };
            assert_eq!(after(&[before, changed]), Err(stranded));
            assert_eq!(folder(&after(&[before, &format!("a={left}")]).unwrap(), "a"), LAYOUT);
            assert_ne!(folder(&after(&[before, "a=scope:new"]).unwrap(), "a"), LAYOUT);
        }
        let split = after(&["a b", "a@hr b"]).unwrap();
        assert!(folder(&split, "a") != LAYOUT && folder(&split, "b") == LAYOUT);
    }

    #[test]
    fn a_name_takes_a_scopes_data_along_and_the_scope_then_starts_empty() {
        let before = after(&["a b@hr"]).unwrap();
        let named = after(&["a b@hr", "a b=team c=team d@it", "a b=team e@hr"]).unwrap();
        assert_eq!([folder(&named, "b"), folder(&named, "c")], [folder(&before, "b"); 2]);
        assert_ne!(folder(&named, "e"), folder(&named, "b"));

        for unclear in [["a b@hr", "a=all b=all"], ["a b", "a=one b=two"], ["a=one b", "a=two b"]] {
            let storages = after(&unclear).unwrap();
            assert_ne!(folder(&storages, "a"), LAYOUT);
            assert!(storages.folders.values().any(|kept| kept == LAYOUT));
        }
    }

    #[test]
    fn no_name_leads_out_of_the_folder() {
        let long = format!("a b=../../x c=/ d={}", "é".repeat(300));
        for folder in after(&[&long]).unwrap().folders.values().filter(|it| *it != LAYOUT) {
            assert!(folder.split('/').count() == 3 && !folder.contains('.') && folder.len() < 80);
        }
    }
}
