use jangate_config::ApiType::{Anthropic, Google, Openai, OpenaiResponses};

use super::*;
use crate::tools::validate::check;

const APIS: [ApiType; 4] = [Openai, OpenaiResponses, Anthropic, Google];

/// Also checks that the result is valid, and needs no more adapting.
#[track_caller]
fn shown(api: ApiType, schema: &Value) -> Value {
    let rules = ToolRules::of(api, "m");
    let adapted = rules.adapt(schema).unwrap_or_else(|| schema.clone());
    assert!(jsonschema::draft202012::meta::is_valid(&adapted), "{adapted}");
    // Gemini's definitions are always written anew.
    if api != Google || adapted.get("$defs").is_none() {
        assert_eq!(rules.adapt(&adapted), None, "{adapted}");
    }
    adapted
}

fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

#[test]
fn an_ordinary_schema_is_left_alone() {
    let mut schema = object(json!({
        "pattern": {"type": ["string", "null"], "pattern": "^(?:a|b)$", "default": null},
        "items": {"type": "array", "items": {"enum": [1, 2]}, "minItems": 1},
        "a.b-c": {"anyOf": [{"type": "object"}, {"const": {"type": "array"}}], "x-order": {"n": 1}},
    }));
    (schema["required"], schema["additionalProperties"]) = (json!([]), json!(false));
    for api in APIS {
        assert_eq!(ToolRules::of(api, "m").adapt(&schema), None, "{api:?}");
    }
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["properties"]["next"] = json!({"$ref": "#/definitions/Next", "title": "Next"});
    schema["definitions"] = json!({"Next": {"$ref": "#"}});
    for api in [Openai, OpenaiResponses, Anthropic] {
        assert_eq!(ToolRules::of(api, "m").adapt(&schema), None, "{api:?}");
    }
    let for_gemini = shown(Google, &schema);
    assert_eq!(for_gemini.get("$schema"), None);
    assert_eq!(for_gemini["properties"]["next"], json!({"$ref": "#/$defs/Next_0"}));
}

#[test]
fn any_top_becomes_one_object_that_takes_the_same_arguments() {
    let (text, number) = (json!({"type": "string"}), json!({"type": "number"}));
    let (a, b) =
        (json!({"properties": {"a": text}, "required": ["a"]}), object(json!({"b": number})));
    let (only_a, both) = (json!({"a": text}), json!({"a": text, "b": number}));
    for (schema, properties, required) in [
        (json!({}), json!({}), json!(null)),
        (json!({"type": "object"}), json!({}), json!(null)),
        (json!({"type": ["object", "null"], "properties": null}), json!({}), json!(null)),
        (a.clone(), only_a.clone(), json!(["a"])),
        (json!({"allOf": [a, b, a]}), both.clone(), json!(["a"])),
        (json!({"anyOf": [a, b]}), both, json!(null)),
        (json!({"oneOf": [a, {"type": "null"}, false]}), only_a.clone(), json!(["a"])),
        (json!({"$ref": "#/definitions/A", "definitions": {"A": a}}), only_a.clone(), json!(["a"])),
        (json!({"$ref": "#", "properties": only_a}), only_a.clone(), json!(null)),
        (json!({"not": {"required": ["b"]}, "properties": only_a}), only_a.clone(), json!(null)),
        (json!({"enum": [{"a": "x"}]}), json!({}), json!(null)),
    ] {
        for api in APIS {
            let mut adapted = shown(api, &schema);
            adapted.as_object_mut().unwrap().shift_remove("description");
            let mut expected = object(properties.clone());
            if !required.is_null() {
                expected["required"] = required.clone();
            }
            assert_eq!(adapted, expected, "{schema}");
            assert!(ToolRules::of(api, "m").translation(&schema).is_none(), "{schema}");
        }
    }
}

#[test]
fn alternatives_are_merged_and_described_and_references_into_them_still_resolve() {
    let file = json!({"properties": {"kind": {"const": "file"}, "path": {"type": "string"}}, "required": ["kind", "path"]});
    let link = json!({"properties": {"kind": {"enum": ["link"]}, "to": {"$ref": "#/anyOf/0/properties/path"}}, "required": ["kind"]});
    let adapted = shown(Openai, &json!({"description": "Opens.", "anyOf": [file, link]}));
    let note =
        r#"Use one of these sets of arguments: {kind: "file", path} or {kind: "link", to?}."#;
    assert_eq!(adapted["description"], format!("Opens.\n{note}"));
    for good in [json!({"kind": "file", "path": "a"}), json!({"kind": "link", "to": "a"})] {
        assert_eq!(check(&adapted, &good), Ok(()));
    }
    for bad in [json!({}), json!({"kind": "other"}), json!({"kind": "link", "to": 1})] {
        assert!(check(&adapted, &bad).is_err(), "{bad}");
    }
}

#[test]
fn a_schema_that_takes_no_object_becomes_the_one_argument() {
    for schema in
        [json!({"type": "string"}), json!({"enum": ["a"]}), json!({"anyOf": [{"const": "a"}]})]
    {
        assert_eq!(shown(Openai, &schema)["properties"], json!({"value": schema}));
        let translation = ToolRules::of(Openai, "m").translation(&schema).unwrap();
        for (written, for_tool) in
            [(r#"{"value": "a"}"#, r#""a""#), (r#"{"value": {}}"#, r#"{"value": {}}"#), ("{", "{")]
        {
            let mut arguments = written.to_owned();
            translation.for_tool(&mut arguments);
            assert_eq!(arguments, for_tool);
        }
    }
}

#[test]
fn what_is_ill_formed_or_of_an_old_draft_is_repaired_at_any_depth() {
    let text = json!({"type": "string"});
    for (written, expected) in [
        (json!({"type": "array"}), json!({"type": "array", "items": {}})),
        (
            json!({"type": ["array", "null", "null"], "items": true}),
            json!({"type": ["array", "null"], "items": {}}),
        ),
        (
            json!({"type": "array", "items": [text], "additionalItems": false}),
            json!({"type": "array", "prefixItems": [text], "maxItems": 1, "items": {}}),
        ),
        (json!(true), json!({})),
        (json!({"$id": "#/properties/x"}), json!({})),
        (json!({"properties": {"a": false, "b": "string"}}), json!({"properties": {"b": {}}})),
        (json!({"type": "STRING", "required": true, "description": null}), text.clone()),
        (
            json!({"type": "any", "enum": [], "anyOf": [], "minLength": -1, "maximum": "9"}),
            json!({}),
        ),
        (
            json!({"minimum": 1, "exclusiveMinimum": true}),
            json!({"minimum": 1, "exclusiveMinimum": 1}),
        ),
        (json!({"$ref": "other.json", "title": "T"}), json!({"title": "T"})),
        (json!({"$ref": "#/$defs/missing"}), json!({})),
    ] {
        let nested = |it: &Value| object(json!({"x": {"additionalProperties": {"anyOf": [it]}}}));
        for api in APIS {
            assert_eq!(shown(api, &nested(&written)), nested(&expected), "{written}");
        }
    }
}

#[test]
fn a_pattern_is_left_out_only_for_the_apis_that_refuse_it() {
    let names = json!({"patternProperties": {r"^\p{L}": {}}, "additionalProperties": false});
    let schema = object(json!({"mail": {"pattern": r"^(?!\.)"}, "names": names}));
    assert_eq!(
        shown(Openai, &schema),
        object(json!({"mail": {}, "names": {"patternProperties": {}}}))
    );
    assert_eq!(shown(Anthropic, &schema), schema);
}

#[test]
fn gemini_gets_no_loop_of_needed_references_and_no_required_name_without_a_property() {
    let to = |name| json!({"$ref": format!("#/$defs/{name}")});
    let mut schema = object(json!({"filter": to("Filter")}));
    schema["required"] = json!(["filter", "unlisted"]);
    schema["$defs"] = json!({
        "Filter": {"anyOf": [to("Text"), to("Not")]},
        "Text": {"type": "string"},
        "Not": {"properties": {"of": to("Filter"), "or": to("Filter"), "why": to("Text")}, "required": ["of", "why"]},
    });
    let adapted = shown(Google, &schema);
    assert_eq!(adapted["properties"], json!({"filter": to("Filter_0"), "unlisted": {}}));
    let expected = json!({"of": {}, "or": to("Filter_0"), "why": to("Text_1")});
    assert_eq!(adapted["$defs"]["Not_2"]["properties"], expected);
}

#[test]
fn a_schema_cannot_grow_out_of_proportion_through_its_references() {
    // Each definition is a choice between eight copies of the next.
    let link = |n: usize| {
        let next = json!({"$ref": format!("#/$defs/{}", n + 1)});
        (
            n.to_string(),
            json!({"anyOf": vec![next.clone(); 8], "properties": {n.to_string(): next}}),
        )
    };
    let doubling = json!({"$ref": "#/$defs/0", "$defs": Value::from_iter((0..2000).map(link))});
    // Each reference names another layer around one large value.
    let large = json!({"description": "x".repeat(1 << 20)});
    let layers = (0..100).fold(large, |inner, _| json!({"items": inner}));
    let layer = |n| json!({"$ref": format!("#/properties/a{}", "/items".repeat(n))});
    let copying = object(
        json!({"a": layers, "b": {"type": "array", "anyOf": Value::from_iter((0..100).map(layer))}}),
    );
    for schema in [doubling, copying] {
        for api in APIS {
            let adapted = ToolRules::of(api, "m").adapt(&schema).unwrap().to_string();
            assert!(adapted.len() < 4 * schema.to_string().len(), "{api:?}: {}", adapted.len());
        }
    }
}

/// Keywords with values of any shape, so that most are ill-formed somewhere.
fn random_schema(seed: &mut u64, depth: usize) -> Value {
    const KEYWORDS: &str = "type properties required items additionalItems prefixItems anyOf oneOf \
        allOf not enum const $ref $defs additionalProperties patternProperties exclusiveMinimum \
        minimum minItems description";
    let mut pick = |count: usize| {
        *seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (*seed >> 33) as usize % count
    };
    let names: Vec<&str> = KEYWORDS.split(' ').chain(["a", "b[]"]).collect();
    let keys: Vec<&str> = (0..pick(5)).map(|_| names[pick(names.len())]).collect();
    let texts = ["object", "array", "a", "b[]", "#", "#/properties/a", "#/anyOf/0", "#/$defs/a"];
    match pick(if depth == 0 { 3 } else { 9 }) {
        0 => [json!(true), json!(false), json!(1), json!(null)][pick(4)].clone(),
        1 | 2 => texts[pick(texts.len())].into(),
        3 | 4 => keys.iter().map(|_| random_schema(seed, depth - 1)).collect(),
        _ => keys.into_iter().map(|key| (key, random_schema(seed, depth - 1))).collect(),
    }
}

#[test]
fn any_object_becomes_a_valid_schema_of_one_object() {
    let schemas = (0..1500).map(|mut seed| random_schema(&mut seed, 4));
    for schema in schemas.filter(Value::is_object) {
        for api in [Openai, Anthropic, Google] {
            let adapted = shown(api, &schema);
            assert!(matches!(top::as_object(&adapted), Some(Cow::Borrowed(_))), "{schema}");
        }
    }
}
