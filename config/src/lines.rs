//! The line on which each key of a TOML file stands, for error messages.

use std::collections::BTreeMap;

use toml::de::{DeTable, DeValue};

/// Keys are spelled as errors spell them, as in `auth.issuers[0].audience`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Lines(BTreeMap<String, usize>);

impl Lines {
    pub(crate) fn of(text: &str) -> Self {
        let mut lines = BTreeMap::new();
        let Ok(root) = DeTable::parse(text) else { return Self(lines) };
        let breaks: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let top = root.get_ref().iter();
        let mut pending: Vec<_> =
            top.map(|(key, value)| (key.get_ref().to_string(), key.span(), value)).collect();
        while let Some((key, span, value)) = pending.pop() {
            match value.get_ref() {
                DeValue::Table(table) => pending.extend(table.iter().map(|(inner, value)| {
                    (format!("{key}.{}", inner.get_ref()), inner.span(), value)
                })),
                DeValue::Array(items) => pending.extend(
                    items.iter().enumerate().map(|(n, it)| (format!("{key}[{n}]"), it.span(), it)),
                ),
                _ => {}
            }
            lines.insert(key, 1 + breaks.partition_point(|offset| *offset < span.start));
        }
        Self(lines)
    }

    /// For a key that the file lacks, the line of the nearest table that would hold it.
    pub(crate) fn find(&self, key: &str) -> Option<usize> {
        let tables = key.rmatch_indices(['.', '[']).map(|(end, _)| &key[..end]);
        std::iter::once(key).chain(tables).find_map(|key| self.0.get(key).copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_however_its_table_is_written() {
        let lines = Lines::of(
            "# é\r\npool.warm = 1\r\n[profiles.a]\n[profiles.b]\nmcp = { s = { url = 'u' } }\n\
             [[auth.issuers]]\n[[auth.issuers]]\n\naudience = [\n'x',\n]",
        );
        for (key, line) in [
            ("pool.warm", Some(2)),
            ("profiles.b.mcp.s.url", Some(5)),
            ("profiles.b.model", Some(4)),
            ("auth.issuers[1]", Some(7)),
            ("auth.issuers[1].audience", Some(9)),
            ("auth.issuers[1].audience[0]", Some(10)),
            ("server.data_dir", None),
        ] {
            assert_eq!(lines.find(key), line, "{key}");
        }
    }
}
