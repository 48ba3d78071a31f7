//! Checks a call's arguments against its tool's JSON Schema, and a turn's output against its own.

mod cost;
mod output;
mod usable;

use std::io::{self, Write};
use std::time::Duration;

use jangate_protocol::excerpt;
use jsonschema::error::ValidationErrorKind::{AnyOf, OneOfNotValid};
use jsonschema::{Draft, ValidationError, Validator};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;

pub(super) use self::cost::weight;
pub(crate) use self::output::{OutputError, SchemaError, check_output, check_output_schema};

/// As the binary's first argument, this asks for [`run_check`].
pub const CHECK_ARG: &str = "__check";

const CPU_SECONDS: u64 = 2;
const MEMORY_MIB: u64 = 256;
/// Generous, because on a busy node two seconds of CPU take much longer than two seconds.
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);

const MAX_REPORTED: usize = 5;
const MAX_REPORT_BYTES: usize = 600;
const MAX_QUOTED_BYTES: usize = 80;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum ArgumentError {
    #[error("invalid arguments: {0}")]
    Mismatch(String),
    #[error("the tool's schema cannot be used: {0}")]
    UnusableSchema(String),
    #[error(
        "the call was not made: its arguments cannot be checked against the tool's schema \
         within {CPU_SECONDS} seconds and {MEMORY_MIB} MiB"
    )]
    TooCostly,
    /// The process that makes the check could not be run.
    #[error("the arguments cannot be checked: {0}")]
    CheckFailed(String),
}

/// For a schema from a client, a tool host or an MCP server.
pub(super) async fn check_untrusted(schema: &Value, args: &Value) -> Result<(), ArgumentError> {
    Check::Arguments.within_limits(schema, args).await
}

/// What is checked.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Check {
    Arguments,
    Output,
    /// The schema itself. The value is not used.
    OutputSchema,
}

impl Check {
    /// Even a short schema can take hours or overflow the stack, so any that might is checked in a
    /// separate process with limits.
    async fn within_limits(self, schema: &Value, value: &Value) -> Result<(), ArgumentError> {
        if cost::is_surely_small(schema, value) {
            return self.run(schema, value);
        }
        let input = format!("{}\n{schema}\n{value}", serde_json::json!(self));
        match timeout(CHECK_TIMEOUT, jangate_os::run_bounded(CHECK_ARG, input.as_bytes())).await {
            Ok(Ok(Some(verdict))) => serde_json::from_slice(&verdict)
                .unwrap_or_else(|error| Err(ArgumentError::CheckFailed(error.to_string()))),
            Ok(Err(error)) => Err(ArgumentError::CheckFailed(error.to_string())),
            Ok(Ok(None)) | Err(_) => Err(ArgumentError::TooCostly),
        }
    }

    fn run(self, schema: &Value, value: &Value) -> Result<(), ArgumentError> {
        match self {
            Self::Arguments => check(schema, value),
            Self::Output => validate(&compile(schema, draft_of(schema))?, value, "output"),
            Self::OutputSchema => output::compile_whole(schema),
        }
    }
}

/// The separate process: reads a [`Check`], a schema and a value from stdin, one a line, and prints
/// its verdict as JSON.
pub fn run_check() -> io::Result<()> {
    jangate_os::bound_this_process(CPU_SECONDS, MEMORY_MIB << 20)?;
    let input = io::read_to_string(io::stdin())?;
    let (check, rest) = input.split_once('\n').ok_or(io::ErrorKind::InvalidInput)?;
    let (schema, value) = rest.split_once('\n').ok_or(io::ErrorKind::InvalidInput)?;
    let check: Check = serde_json::from_str(check)?;
    let verdict = check.run(&serde_json::from_str(schema)?, &serde_json::from_str(value)?);
    let mut stdout = io::stdout();
    serde_json::to_writer(&mut stdout, &verdict)?;
    stdout.flush()
}

/// Nothing bounds the cost of this check, so call it directly only with this runtime's own schemas.
pub(crate) fn check(schema: &Value, args: &Value) -> Result<(), ArgumentError> {
    let draft = draft_of(schema);
    let validator =
        compile(schema, draft).or_else(|_| compile(&usable::part_of(schema, draft), draft))?;
    validate(&validator, args, "args")
}

/// A report calls the value `name`.
fn validate(validator: &Validator, value: &Value, name: &str) -> Result<(), ArgumentError> {
    if validator.is_valid(value) {
        return Ok(());
    }
    let errors = validator.iter_errors(value).take(MAX_REPORTED);
    let reports: Vec<_> = errors.map(|it| excerpt(&report(&it, name), MAX_REPORT_BYTES)).collect();
    Err(ArgumentError::Mismatch(reports.join("; ")))
}

fn draft_of(schema: &Value) -> Draft {
    match Draft::default().detect(schema) {
        Draft::Unknown => Draft::default(),
        known => known,
    }
}

/// No `$ref` is fetched. `format` is not checked, since generators and validators disagree on it.
fn build(schema: &Value, draft: Draft) -> Result<Validator, ValidationError<'static>> {
    jsonschema::options().with_draft(draft).offline().should_validate_formats(false).build(schema)
}

fn compile(schema: &Value, draft: Draft) -> Result<Validator, ArgumentError> {
    let built = build(schema, draft);
    built.map_err(|it| ArgumentError::UnusableSchema(excerpt(&it.to_string(), MAX_REPORT_BYTES)))
}

/// For `anyOf` and `oneOf`, says why each choice failed, so that the model can correct the value.
fn report(error: &ValidationError<'_>, name: &str) -> String {
    let path = error.instance_path();
    match error.kind() {
        AnyOf { context } | OneOfNotValid { context }
            if context.iter().any(|it| !it.is_empty()) =>
        {
            let firsts = context.iter().filter_map(|errors| errors.first()).take(MAX_REPORTED);
            let choices: Vec<String> = firsts.map(|it| report(it, name)).collect();
            let choices = excerpt(&choices.join(", or "), MAX_REPORT_BYTES);
            format!("{name}{path} fits none of its forms ({choices})")
        }
        _ => {
            let value = excerpt(&error.instance().to_string(), MAX_QUOTED_BYTES);
            format!("{name}{path}: {}", error.masked_with(value))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn assert_tells_apart(schema: &Value, good: Value, bad: Value) {
        assert_eq!(check(schema, &json!({"x": good})), Ok(()), "{schema}");
        let error = check(schema, &json!({"x": bad})).unwrap_err().to_string();
        assert!(error.starts_with("invalid arguments: args/x"), "{schema}: {error}");
    }

    #[test]
    fn every_kind_of_keyword_is_checked_even_beside_a_broken_one() {
        let (text, number) = (json!({"type": "string"}), json!({"type": "number"}));
        for (schema, good, bad) in [
            (json!({"type": ["integer", "null"]}), json!(1), json!(1.5)),
            (json!({"required": ["a"]}), json!({"a": 1}), json!({})),
            (json!({"additionalProperties": false}), json!({}), json!({"a": 1})),
            (json!({"items": text}), json!(["a"]), json!(["a", 1])),
            (json!({"enum": ["a", "b"]}), json!("b"), json!("c")),
            (json!({"const": {"a": 1, "b": 2}}), json!({"b": 2, "a": 1}), json!({"a": 1})),
            (json!({"pattern": "^(?!b)a+$"}), json!("aa"), json!("ab")),
            (json!({"minItems": 1}), json!([1]), json!([])),
            (json!({"maxItems": 1}), json!([1]), json!([1, 2])),
            (json!({"minLength": 2}), json!("éé"), json!("é")),
            (json!({"maxLength": 1}), json!("é"), json!("ab")),
            (json!({"minimum": 1}), json!(1), json!(0)),
            (json!({"maximum": 1}), json!(1), json!(2)),
            (json!({"exclusiveMinimum": 1}), json!(2), json!(1)),
            (json!({"exclusiveMaximum": 1}), json!(0), json!(1)),
            (json!({"multipleOf": 5}), json!(10), json!(11)),
            (json!({"uniqueItems": true}), json!([1, 2]), json!([1, 1])),
            (json!({"$ref": "#/$defs/a%20b"}), json!("a"), json!(1)),
            (json!({"$ref": "#/components/schemas/Id"}), json!(1), json!("a")),
            (json!({"$ref": "#"}), json!({"x": {}}), json!({"x": 1})),
            (json!({"anyOf": [text, {"type": "null"}]}), json!(null), json!(1)),
            (json!({"oneOf": [number, {"type": "integer"}]}), json!(1.5), json!(1)),
            (json!({"allOf": [number, {"minimum": 1}]}), json!(1), json!(0)),
            (json!({"not": text}), json!(1), json!("a")),
            (json!({"if": text, "then": {"minLength": 1}}), json!(1), json!("")),
            (json!({"prefixItems": [text], "items": false}), json!(["a"]), json!(["a", 1])),
            (json!({"items": [text], "additionalItems": false}), json!(["a"]), json!([1])),
            (json!({"patternProperties": {"^a": text}}), json!({"b": 1}), json!({"a": 1})),
            (json!({"dependentRequired": {"a": ["b"]}}), json!({"b": 1}), json!({"a": 1})),
            (json!({"unevaluatedProperties": false}), json!({}), json!({"a": 1})),
        ] {
            for other in [json!({}), json!({"type": "text", "$ref": "missing.json"})] {
                let schema = json!({
                    "type": "object",
                    "properties": {"x": schema, "other": other},
                    "$defs": {"a b": text},
                    "components": {"schemas": {"Id": number}},
                });
                assert_tells_apart(&schema, good.clone(), bad.clone());
            }
        }
    }

    #[test]
    fn a_schema_is_read_in_the_draft_that_it_names() {
        for (draft, schema, good, bad) in [
            ("04", json!({"minimum": 1, "exclusiveMinimum": true}), json!(2), json!(1)),
            ("07", json!({"items": [{"type": "string"}]}), json!(["a", 1]), json!([1])),
            ("07", json!({"type": "string", "format": "date-time"}), json!("noon"), json!(1)),
            ("99", json!({"const": 1}), json!(1), json!(2)),
        ] {
            let draft = format!("http://json-schema.org/draft-{draft}/schema#");
            assert_tells_apart(&json!({"$schema": draft, "properties": {"x": schema}}), good, bad);
        }
    }

    #[test]
    fn what_cannot_be_checked_refuses_nothing_and_does_not_stop_the_rest() {
        let (unknown, wrong) = (json!({"$ref": "missing.json"}), json!({"type": "text"}));
        for schema in [
            json!({"type": "text", "pattern": "(", "required": true, "items": 3, "allOf": []}),
            json!({"$ref": "#/$defs/missing", "$id": 7, "properties": {"a": "string"}}),
            json!({"$ref": "#/required"}),
            json!({"not": unknown}),
            json!({"not": {"$ref": "#/properties/x/$defs/w"}, "$defs": {"w": wrong}}),
            json!({"oneOf": [unknown, wrong], "properties": {"a": {"$ref": "#/properties/x/oneOf/0"}}}),
            json!({"if": wrong, "then": false}),
            json!({"patternProperties": {"(": {}}, "additionalProperties": false}),
            json!({"allOf": [unknown], "unevaluatedProperties": false}),
        ] {
            let schema = json!({"required": ["x"], "properties": {"x": schema}});
            assert_eq!(check(&schema, &json!({"x": {"a": 1}})), Ok(()), "{schema}");
            assert!(
                check(&schema, &json!({})).unwrap_err().to_string().contains("\"x\""),
                "{schema}"
            );
        }
    }

    #[test]
    fn a_report_names_each_choice_and_is_not_crowded_out_by_the_value() {
        let schema =
            json!({"anyOf": [{"required": ["id"]}, {"properties": {"a": {"maxLength": 1}}}]});
        let error = check(&schema, &json!({"a": "long".repeat(1000)})).unwrap_err().to_string();
        assert!(error.contains("\"id\" is a required property, or args/a: "), "{error}");
        assert!(error.ends_with("is longer than 1 character)"), "{error}");
    }
}
