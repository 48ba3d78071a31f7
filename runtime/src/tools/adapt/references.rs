//! Follows a schema's `$ref`s, at a bounded cost.

use std::collections::{HashMap, HashSet};

use jangate_protocol::tools::prefixed_name;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::tools::validate::weight;

/// The schema that `reference` points to. `None` if that is not within `root`.
pub(super) fn target<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    let pointer = percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?;
    root.pointer(&pointer).filter(|it| it.is_object())
}

/// How much more of a schema may be visited through references, in JSON values.
///
/// A few references can describe a schema of any size. With this, work and output stay in
/// proportion to the schema as it was written.
pub(super) struct Allowance(usize);

impl Allowance {
    pub(super) fn of(root: &Value) -> Self {
        Self(2 * weight(root) + 5000)
    }

    /// False if it is spent, and `schema` may not be visited.
    pub(super) fn covers(&mut self, schema: &Value) -> bool {
        self.0 > 0 && self.spend(weight(schema))
    }

    fn spend(&mut self, cost: usize) -> bool {
        self.0 = self.0.saturating_sub(cost);
        self.0 > 0
    }
}

/// The `$defs` of a schema that is being rewritten. A reference can point anywhere in the original,
/// and that place may move, so each target gets a definition of its own.
pub(super) struct Definitions<'a> {
    root: &'a Value,
    allowance: Allowance,
    all: Vec<Definition<'a>>,
    by_reference: HashMap<String, usize>,
    /// How many [`Self::next`] has handed out. The last of those is being rewritten.
    started: usize,
}

struct Definition<'a> {
    name: String,
    schema: &'a Value,
    /// The definitions of which every value of this one has to hold a value.
    needs: Vec<usize>,
}

impl<'a> Definitions<'a> {
    pub(super) fn new(root: &'a Value) -> Self {
        let allowance = Allowance::of(root);
        Self { root, allowance, all: Vec::new(), by_reference: HashMap::new(), started: 0 }
    }

    /// The next definition to rewrite, with its name.
    pub(super) fn next(&mut self) -> Option<(String, &'a Value)> {
        let Definition { name, schema, .. } = self.all.get(self.started)?;
        self.started += 1;
        Some((name.clone(), schema))
    }

    /// The reference to write in place of `reference`, or `None` to leave it out.
    /// One that `is_needed` may not close a loop of needed references.
    pub(super) fn refer(&mut self, reference: &str, is_needed: bool) -> Option<String> {
        let index = match self.by_reference.get(reference) {
            Some(index) => *index,
            None => self.add(reference)?,
        };
        if is_needed && let Some(current) = self.started.checked_sub(1) {
            if self.may_need(index, current) {
                return None;
            }
            self.all[current].needs.push(index);
        }
        Some(format!("#/$defs/{}", self.all[index].name))
    }

    fn add(&mut self, reference: &str) -> Option<usize> {
        let schema = target(self.root, reference).filter(|it| self.allowance.covers(it))?;
        let index = self.all.len();
        let own_name = reference.rsplit_once('/').map_or("root", |(_, last)| last);
        let name = format!("{}_{index}", prefixed_name("", own_name));
        self.all.push(Definition { name, schema, needs: Vec::new() });
        self.by_reference.insert(reference.into(), index);
        Some(index)
    }

    /// Also true if finding out would cost too much.
    fn may_need(&mut self, from: usize, to: usize) -> bool {
        let (mut open, mut seen) = (vec![from], HashSet::new());
        while let Some(index) = open.pop() {
            let needs = &self.all[index].needs;
            if index == to || !self.allowance.spend(needs.len()) {
                return true;
            }
            open.extend(needs.iter().filter(|next| seen.insert(**next)));
        }
        false
    }
}
