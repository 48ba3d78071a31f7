//! The code keeps the layout that docs/architecture.md draws.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use jangate_harness::in_repository;
use serde_json::Value;

/// From the top. A module may import only from the rows below its own.
const GATEWAY: &[&[&str]] = &[
    &["server"],
    &["api"],
    &["runs"],
    &["files"],
    &["leases"],
    &["pool", "tools"],
    &["access", "quota"],
    &["cluster", "net", "telemetry"],
    &["clock", "current_config", "offload", "rate", "shutdown", "tasks", "timer"],
];

const RUNTIME: &[&[&str]] = &[
    &["run_setup"],
    &["acp", "embedded"],
    &["driver"],
    &["turn"],
    &["provider", "tools"],
    &["front"],
    &["session"],
    &["agent"],
    &["store"],
    &["checkpoint", "history", "net", "sandbox", "sink"],
];

/// Each library crate, and those of ours that it may depend on.
const CRATES: &[(&str, &[&str])] = &[
    ("protocol", &[]),
    ("config", &[]),
    ("os", &[]),
    ("auth", &["config", "protocol"]),
    ("client", &["protocol"]),
    ("lease", &["config", "protocol"]),
    ("adapters", &["protocol"]),
    ("runtime", &["config", "os", "protocol"]),
    ("store", &["config", "protocol"]),
    ("broker", &["config", "protocol"]),
    (
        "gateway",
        &["adapters", "auth", "broker", "client", "config", "lease", "os", "protocol", "store"],
    ),
];
const CRATES_WITHOUT_IO: [&str; 3] = ["protocol", "lease", "adapters"];

#[test]
fn no_layer_of_the_gateway_imports_one_above_or_beside_it() {
    assert_eq!(violations(&in_repository("gateway/src"), GATEWAY), [""; 0]);
}

#[test]
fn no_layer_of_the_runtime_imports_one_above_or_beside_it() {
    assert_eq!(violations(&in_repository("runtime/src"), RUNTIME), [""; 0]);
}

#[test]
fn each_crate_depends_only_on_those_that_it_may() {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let output =
        Command::new(env!("CARGO")).args(arguments).current_dir(in_repository("")).output();
    let metadata: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    for (name, allowed) in CRATES {
        let mut packages = metadata["packages"].as_array().unwrap().iter();
        let package = packages.find(|it| it["name"] == format!("jangate-{name}")).unwrap();
        for dependency in package["dependencies"].as_array().unwrap() {
            let is_for_tests = dependency["kind"] == "dev";
            let dependency = dependency["name"].as_str().unwrap();
            let is_allowed = match dependency.strip_prefix("jangate-") {
                Some("harness") => is_for_tests,
                Some(ours) => allowed.contains(&ours),
                None => !(dependency.starts_with("tokio") && CRATES_WITHOUT_IO.contains(name)),
            };
            assert!(is_allowed, "{name} may not depend on {dependency}");
        }
    }
}

#[test]
fn the_check_finds_an_import_however_it_is_written() {
    let layers: &[&[&str]] = &[&["top"], &["left", "right"], &["base"]];
    let found = |text: &str| {
        let src = tempfile::tempdir().unwrap();
        fs::create_dir(src.path().join("left")).unwrap();
        for file in ["top.rs", "right.rs", "base.rs", "left/mod.rs"] {
            fs::write(src.path().join(file), "").unwrap();
        }
        fs::write(src.path().join("left/part.rs"), text).unwrap();
        violations(src.path(), layers)
    };
    for upward in [
        "use crate::top::Thing;",
        "use crate::{base::{A, B}, top};",
        "use crate::{\n    base,\n    top::Thing,\n};",
        "fn f() { super::super::top::go() }",
    ] {
        assert_eq!(found(upward), ["left/part.rs imports top"], "{upward}");
    }
    assert_eq!(found("use crate::right;"), ["left/part.rs imports right"]);
    assert_eq!(found("use crate::ReExported;"), ["left/part.rs imports ReExported"]);
    let fine = "use crate::{base::{top, B}, left::C};\nuse super::top;\n/// See [`crate::top`].";
    assert_eq!(found(fine), [""; 0]);
}

fn violations(src: &Path, layers: &[&[&str]]) -> Vec<String> {
    let row = |module: &str| layers.iter().position(|row| row.contains(&module));
    let (mut violations, mut seen) = (BTreeSet::new(), BTreeSet::new());
    for file in rust_files(src).iter().filter(|file| **file != src.join("lib.rs")) {
        let relative = file.strip_prefix(src).unwrap().to_str().unwrap();
        let path: Vec<_> =
            relative.trim_end_matches(".rs").trim_end_matches("/mod").split('/').collect();
        seen.insert(path[0].to_owned());
        let Some(own_row) = row(path[0]) else {
            violations.insert(format!("{} is in no layer", path[0]));
            continue;
        };
        for module in imported_modules(&fs::read_to_string(file).unwrap(), path.len()) {
            if module != path[0] && row(&module).is_none_or(|row| row <= own_row) {
                violations.insert(format!("{relative} imports {module}"));
            }
        }
    }
    let missing = layers.concat().into_iter().filter(|module| !seen.contains(*module));
    violations.extend(missing.map(|module| format!("{module} does not exist")));
    violations.into_iter().collect()
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    files.filter(|file| file.extension().is_some_and(|it| it == "rs")).collect()
}

/// The first name of each path from the crate's root, in a module that lies `depth` below that root.
fn imported_modules(source: &str, depth: usize) -> Vec<String> {
    // An inline `mod tests` lies one deeper, so its `super::` is this file.
    let (code, tests) = source.split_once("mod tests {").unwrap_or((source, ""));
    let mut modules = Vec::new();
    for (text, depth) in [(code, depth), (tests, depth + 1)] {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let text = lines.collect::<String>().replace(&"super::".repeat(depth), "crate::");
        text.split("crate::").skip(1).for_each(|path| modules.extend(first_names(path)));
    }
    modules
}

/// `a::b` gives `a`, and `{a::{b, c}, d}` gives `a` and `d`.
fn first_names(path: &str) -> Vec<String> {
    let name = |text: &str| -> String {
        text.trim_start()
            .chars()
            .take_while(|it| it.is_alphanumeric() || "_*".contains(*it))
            .collect()
    };
    if !path.starts_with('{') {
        return vec![name(path)];
    }
    let (mut names, mut open) = (Vec::new(), 0);
    for (at, letter) in path.char_indices() {
        open += i32::from(letter == '{') - i32::from(letter == '}');
        match (letter, open) {
            (_, 0) => break,
            ('{' | ',', 1) => names.push(name(&path[at + 1..])),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}
