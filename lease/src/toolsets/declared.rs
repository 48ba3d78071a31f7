//! Tool declarations, checked and kept as text. The gateway never looks into a schema.

use jangate_protocol::json;
use jangate_protocol::json::Fingerprint;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::tools::{
    Capability, InvalidDeclaration, MAX_HOST_TOOLS, advertised_name, check_declarations,
};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::frame::{MAX_BUILT_VALUES, MAX_NAME_BYTES, Members, Spliced, Text};

/// Declarations are held for every session, and sent with every provider request.
const MAX_DECLARATION_BYTES: usize = 1024 * 1024;

#[derive(Debug, Clone)]
pub struct Declared {
    pub name: String,
    /// The name that the model sees.
    pub advertised: String,
    /// A call may be sent twice.
    pub(crate) is_idempotent: bool,
    pub(super) text: Text,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields<'a> {
    name: String,
    #[serde(borrow)]
    description: Option<&'a RawValue>,
    #[serde(borrow)]
    parameters: Option<&'a RawValue>,
    #[serde(rename = "capability")]
    _capability: Option<Capability>,
    idempotent: Option<bool>,
}

impl Declared {
    /// Neither spaces around the name nor a null in place of an absent key make a difference.
    pub(super) fn fingerprint(&self) -> Result<Fingerprint, String> {
        #[derive(Deserialize, Hash)]
        struct Parts {
            description: Option<Fingerprint>,
            parameters: Option<Fingerprint>,
            capability: Option<Fingerprint>,
            idempotent: Option<bool>,
        }
        let parts: Parts = serde_json::from_str(&self.text).map_err(|error| error.to_string())?;
        Ok(Fingerprint::of((&self.name, parts)))
    }
}

/// For a child without checkpoints, which repeats no call and may refuse a key that it does not know.
pub(crate) fn without_idempotent(declaration: &Text) -> Spliced {
    let mut members = Members::of(declaration).unwrap_or_default();
    match members.0.remove("idempotent") {
        Some(_) => Spliced::object(members.draft()),
        None => declaration.clone().into(),
    }
}

/// Reads a list of declarations into memory of their own, so that they do not hold on to a frame.
pub(super) fn read(list: &str) -> Result<Vec<Declared>, RpcError> {
    if list.len() > MAX_DECLARATION_BYTES {
        let why = format!("the declarations are over {MAX_DECLARATION_BYTES} bytes");
        return Err(RpcError::invalid_tools(why));
    }
    let declarations: Vec<&RawValue> = json::read(list, MAX_BUILT_VALUES).map_err(|why| {
        RpcError::invalid_tools(format!("tools must be a list of up to {MAX_HOST_TOOLS}: {why}"))
    })?;
    let read_one = |raw: &RawValue| {
        if !raw.get().starts_with('{') {
            return Err(InvalidDeclaration::NotAnObject);
        }
        let Fields { name, description, parameters, idempotent, .. } =
            json::read(raw.get(), MAX_BUILT_VALUES).map_err(InvalidDeclaration::Field)?;
        if name.len() > MAX_NAME_BYTES {
            return Err(InvalidDeclaration::Field(format!(
                "the name is over {MAX_NAME_BYTES} bytes"
            )));
        } else if description.is_some_and(|text| !text.get().starts_with('"')) {
            return Err(InvalidDeclaration::Field("description: expected a string".into()));
        }
        let name = name.trim().to_owned();
        let (advertised, text) = (advertised_name(&name), raw.get().to_owned().into());
        let has_object_schema = parameters.is_none_or(|schema| schema.get().starts_with('{'));
        let is_idempotent = idempotent == Some(true);
        Ok((Declared { name, advertised, is_idempotent, text }, has_object_schema))
    };
    check_declarations(declarations, read_one, |tool| &tool.name)
        .map_err(|why| RpcError::invalid_tools(why.to_string()))
}
