//! Checks a turn's `outputSchema`, and then the model's answer against it.

use jangate_protocol::excerpt;
use jangate_protocol::json::{Object, Unparsed};
use jsonschema::error::ValidationErrorKind::Referencing;
use serde_json::Value;

use super::{
    ArgumentError, CPU_SECONDS, Check, MAX_REPORT_BYTES, MEMORY_MIB, build, draft_of, report,
};

const MAX_SCHEMA_BYTES: usize = 128 * 1024;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum SchemaError {
    #[error("outputSchema is {0} bytes, and the limit is {MAX_SCHEMA_BYTES}")]
    TooLarge(usize),
    #[error("{0}")]
    Invalid(String),
    #[error("outputSchema cannot be applied within {CPU_SECONDS} seconds and {MEMORY_MIB} MiB")]
    TooCostly,
    #[error("outputSchema cannot be checked: {0}")]
    CheckFailed(String),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum OutputError {
    #[error("{0}")]
    Mismatch(String),
    #[error(
        "the model's answer cannot be checked against outputSchema \
         within {CPU_SECONDS} seconds and {MEMORY_MIB} MiB"
    )]
    TooCostly,
    #[error("the model's answer cannot be checked: {0}")]
    CheckFailed(String),
}

/// Returns the schema as compact JSON.
pub(crate) async fn check_output_schema(schema: &Object) -> Result<String, SchemaError> {
    if schema.get().len() > MAX_SCHEMA_BYTES {
        return Err(SchemaError::TooLarge(schema.get().len()));
    }
    let schema: Value = serde_json::from_str(schema.get())
        .map_err(|why| SchemaError::Invalid(format!("outputSchema: {why}")))?;
    match Check::OutputSchema.within_limits(&schema, &Value::Null).await {
        Ok(()) => Ok(schema.to_string()),
        Err(ArgumentError::Mismatch(why) | ArgumentError::UnusableSchema(why)) => {
            Err(SchemaError::Invalid(why))
        }
        Err(ArgumentError::TooCostly) => Err(SchemaError::TooCostly),
        Err(ArgumentError::CheckFailed(why)) => Err(SchemaError::CheckFailed(why)),
    }
}

/// `schema` is one that [`check_output_schema`] returned.
pub(crate) async fn check_output(schema: &str, output: &Unparsed) -> Result<(), OutputError> {
    let parse = |json| {
        serde_json::from_str::<Value>(json).map_err(|it| OutputError::CheckFailed(it.to_string()))
    };
    let (schema, output) = (parse(schema)?, parse(output.get())?);
    Check::Output.within_limits(&schema, &output).await.map_err(|error| match error {
        ArgumentError::Mismatch(why) => OutputError::Mismatch(why),
        ArgumentError::TooCostly => OutputError::TooCostly,
        ArgumentError::UnusableSchema(why) | ArgumentError::CheckFailed(why) => {
            OutputError::CheckFailed(why)
        }
    })
}

/// Unlike a tool's schema, this one is refused for any mistake: a part that was skipped would
/// let through an output that the client cannot use.
pub(super) fn compile_whole(schema: &Value) -> Result<(), ArgumentError> {
    let why = match build(schema, draft_of(schema)) {
        Ok(validator) => {
            // A schema that is costly for any value is found here, before a request is paid for.
            let _ = validator.is_valid(&Value::Null);
            return Ok(());
        }
        Err(error) if matches!(error.kind(), Referencing(_)) => match broken_ref(schema, schema) {
            Some((place, target)) => format!(
                "outputSchema{place}: `{target}` is not in the schema, and nothing is fetched"
            ),
            None => format!("outputSchema: {error}"),
        },
        Err(error) => report(&error, "outputSchema"),
    };
    Err(ArgumentError::UnusableSchema(excerpt(&why, MAX_REPORT_BYTES)))
}

/// The place and the target of the first `$ref` that is no pointer to a part of `root`. The library
/// does not say where such a reference stands.
fn broken_ref<'a>(part: &'a Value, root: &Value) -> Option<(String, &'a str)> {
    if let Some(target) = part["$ref"].as_str()
        && target.strip_prefix('#').and_then(|pointer| root.pointer(pointer)).is_none()
    {
        return Some(("/$ref".into(), target));
    }
    let within = |key: &dyn std::fmt::Display, inner: &'a Value| {
        broken_ref(inner, root).map(|(place, target)| (format!("/{key}{place}"), target))
    };
    match part {
        Value::Object(members) => members.iter().find_map(|(key, it)| within(key, it)),
        Value::Array(items) => items.iter().enumerate().find_map(|(at, it)| within(&at, it)),
        _ => None,
    }
}
