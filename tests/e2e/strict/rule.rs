//! A rule, and the error with which each vendor reports it.

use super::models::{Model, Vendor};
use crate::support::*;

#[derive(Debug, PartialEq)]
pub struct Rule {
    pub name: &'static str,
    pub status: u16,
    /// OpenAI's `code`, Anthropic's `type` or Google's `status`. Empty for the usual one.
    pub code: &'static str,
    pub param: &'static str,
    /// `MODEL` stands for the model's name. Places and ids in it are only examples. Where a rule joins
    /// several of a vendor's checks, or no report gives the words, they are an approximation.
    pub message: &'static str,
}

/// Declares rules as `NAME: status, code, param, message;`, and `ALL`, which lists them.
macro_rules! rules {
    ($($name:ident: $status:literal, $code:literal, $param:literal, $message:literal;)*) => {
        $(pub const $name: &super::Rule = &super::Rule {
            name: stringify!($name), status: $status, code: $code, param: $param, message: $message,
        };)*
        pub(super) const ALL: &[&super::Rule] = &[$($name),*];
    };
}
pub(super) use rules;

#[derive(Default)]
pub(super) struct Broken(pub(super) Vec<&'static Rule>);

impl Broken {
    pub(super) fn when(&mut self, is_broken: bool, rule: &'static Rule) {
        if is_broken && !self.0.contains(&rule) {
            self.0.push(rule);
        }
    }

    pub(super) fn unless(&mut self, holds: bool, rule: &'static Rule) {
        self.when(!holds, rule);
    }
}

impl Rule {
    pub(super) fn body(&self, model: &Model) -> Value {
        let message = self.message.replace("MODEL", model.name);
        let given = |text: &'static str| Some(text).filter(|it| !it.is_empty());
        let (code, param, usual) = (given(self.code), given(self.param), "invalid_request_error");
        match model.vendor {
            Vendor::Anthropic => {
                json!({"type": "error", "error": {"type": code.unwrap_or(usual), "message": message}})
            }
            Vendor::Google => {
                json!({"error": {"code": self.status, "message": message, "status": code.unwrap_or("INVALID_ARGUMENT")}})
            }
            Vendor::Mistral if self.status == 422 => {
                let detail = json!([{"type": code, "loc": ["body", param], "msg": message}]);
                json!({"object": "error", "message": {"detail": detail}, "type": usual, "param": null, "code": null})
            }
            Vendor::Mistral => {
                json!({"object": "error", "message": message, "type": usual, "param": null, "code": code})
            }
            Vendor::LlamaServer => {
                let kind = if self.status == 500 { "server_error" } else { usual };
                json!({"error": {"code": self.status, "message": message, "type": kind}})
            }
            _ => {
                json!({"error": {"message": message, "type": usual, "param": param, "code": code}})
            }
        }
    }
}
