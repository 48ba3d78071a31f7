//! `/openapi.json`: the routes' own descriptions, and the schemas that those refer to.
//!
//! A route names a wire type as `ref("#/components/schemas/NAME")`. Its schema is copied from the
//! protocol's files, so the two cannot differ. `bodies.json` has the requests that the codecs read by hand.

use jangate_protocol::schema;
use serde_json::Value;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Info, OpenApi};

const COMPONENTS: &str = "#/components/schemas/";
const SOURCES: [&str; 3] = [include_str!("bodies.json"), schema::STREAM_JSON, schema::RPC];

pub(super) fn document(mut api: OpenApi) -> String {
    api.info = Info::new("jangate", env!("CARGO_PKG_VERSION"));
    // The router marks a parameter that takes slashes with a star, which OpenAPI does not have.
    let paths = std::mem::take(&mut api.paths.paths).into_iter();
    api.paths.paths = paths.map(|(path, item)| (path.replace("{*", "{"), item)).collect();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components.get_or_insert_default().add_security_scheme("token", bearer);
    let mut document = serde_json::to_value(api).expect("it has string keys");

    let sources = SOURCES.map(|text| {
        let text = text.replace("#/$defs/", COMPONENTS);
        serde_json::from_str::<Value>(&text).expect("the schemas are JSON")
    });
    let mut wanted = Vec::new();
    add_references(&document, &mut wanted);
    let schemas = &mut document["components"]["schemas"];
    while let Some(name) = wanted.pop() {
        if schemas.get(&name).is_none()
            && let Some(schema) = sources.iter().find_map(|source| source["$defs"].get(&name))
        {
            add_references(schema, &mut wanted);
            schemas[name] = schema.clone();
        }
    }
    schemas.as_object_mut().into_iter().for_each(|schemas| schemas.sort_keys());
    format!("{document:#}\n")
}

fn add_references(value: &Value, names: &mut Vec<String>) {
    match value {
        Value::String(text) => names.extend(text.strip_prefix(COMPONENTS).map(String::from)),
        Value::Array(items) => items.iter().for_each(|item| add_references(item, names)),
        Value::Object(members) => members.values().for_each(|it| add_references(it, names)),
        _ => {}
    }
}
