//! The tables, by the format version that brought them. Each database has its own text for version 1.

use crate::{api_keys, names, nodes, revocations, runs, schedules, shares, usage, webhooks};

pub(crate) const VERSION: u32 = 5;

/// Each text is one or more statements that both databases take.
const ADDED: &[(u32, &str)] = &[
    (2, runs::TABLES),
    (2, schedules::TABLES),
    (2, webhooks::TABLES),
    (3, names::TABLES),
    (3, nodes::TABLES),
    (3, revocations::TABLES),
    (3, shares::TABLES),
    (4, shares::WITHOUT_USAGE),
    (4, usage::TABLES),
    (5, api_keys::TABLES),
    (5, schedules::WITH_KEYS),
];

pub(crate) fn added_since(version: u32) -> impl Iterator<Item = &'static str> {
    ADDED.iter().filter(move |(added_in, _)| *added_in > version).map(|(_, tables)| *tables)
}
