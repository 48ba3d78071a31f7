//! Generates the configuration reference from the settings' types, and checks it for drift.

use std::fmt::Write;
use std::time::Duration;

use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::Settings;
use crate::reload::change_needs;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/config-reference.md");
const HEAD: &str = "# Configuration reference\n\n\
    Generated from `config/src/settings.rs` by `JANGATE_UPDATE=1 cargo test`.\n\
    [Configuration](configuration.md) says where settings come from, and has examples.\n\
    \"Applied by\" says whether [a reload](operations.md#reloading) applies a change, or only a restart.\n";
const MIB: u64 = 1 << 20;

fn reference() -> String {
    let generator =
        SchemaSettings::default().with(|it| it.inline_subschemas = true).into_generator();
    let mut page = HEAD.to_owned();
    for (name, schema) in properties(generator.into_root_schema_for::<Settings>().as_value()) {
        section(&mut page, name, schema);
    }
    page
}

/// A table, and then the tables inside it.
fn section(page: &mut String, name: &str, schema: &Value) {
    let (heading, name, schema) = match (&schema["additionalProperties"], &schema["items"]) {
        (named @ Value::Object(_), _) => (format!("[{name}.NAME]"), format!("{name}.NAME"), named),
        (_, listed @ Value::Object(_)) => (format!("[[{name}]]"), name.into(), listed),
        _ => (format!("[{name}]"), name.into(), schema),
    };
    // These tables' names need quotes, so the heading shows one.
    let heading = heading.replace("[models.NAME]", "[models.\"PROVIDER/MODEL\"]");
    table(page, &heading, &name, schema);
    for (key, inner) in properties(schema).filter(|(_, it)| holds_tables(it)) {
        section(page, &format!("{name}.{key}"), inner);
    }
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn holds_tables(schema: &Value) -> bool {
    schema["properties"].is_object() && schema["description"].is_null()
        || schema["items"]["properties"].is_object()
        || schema["additionalProperties"]["properties"].is_object()
}

fn table(page: &mut String, heading: &str, name: &str, schema: &Value) {
    const COLUMNS: &str = "| Key | Default | Meaning | Applied by |\n| --- | --- | --- | --- |";
    writeln!(page, "\n## `{heading}`\n\n{COLUMNS}").unwrap();
    for (key, field) in properties(schema).filter(|(_, field)| !holds_tables(field)) {
        let is_required =
            schema["required"].as_array().is_some_and(|keys| keys.contains(&key.as_str().into()));
        let default = if is_required { "required".into() } else { show(&field["default"]) };
        let meaning =
            field["description"].as_str().unwrap_or_else(|| panic!("`{key}` has no comment"));
        let (meaning, needs) = (meaning.replace('\n', " "), change_needs(name, key));
        writeln!(page, "| `{key}` | {default} | {meaning} | {needs} |").unwrap();
    }
}

/// A default as it would be written in the file.
fn show(default: &Value) -> String {
    if let Some(seconds) = default["secs"].as_u64() {
        return format!("`\"{}\"`", humantime::format_duration(Duration::from_secs(seconds)));
    }
    match default.as_u64() {
        Some(bytes @ MIB..) if bytes % MIB == 0 => format!("`\"{}MiB\"`", bytes / MIB),
        _ if ["null", "\"\"", "[]", "{}"].contains(&&*default.to_string()) => String::new(),
        _ => format!("`{default}`"),
    }
}

#[test]
fn the_reference_is_current() {
    if std::env::var_os("JANGATE_UPDATE").is_some() {
        std::fs::write(PATH, reference()).unwrap();
    }
    assert!(
        std::fs::read_to_string(PATH).unwrap() == reference(),
        "run `JANGATE_UPDATE=1 cargo test`"
    );
}
