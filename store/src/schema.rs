//! The tables, by the format version that brought them.

pub(crate) const VERSION: u32 = 2;

/// What version 2 adds. Each text is one or more statements that both databases take.
pub(crate) const ADDED_IN_2: &[&str] = &[
    // One line for each module that has tables.
    crate::runs::TABLES,
    crate::schedules::TABLES,
    crate::webhooks::TABLES,
];
