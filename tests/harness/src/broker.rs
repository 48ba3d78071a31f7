//! A child's way to the broker, so that a test can send model requests in that child's name.

use std::fs;
use std::path::Path;

use crate::{Gateway, process};

impl Gateway {
    /// The `base_url` and the credential that this child was given for `provider`.
    pub fn broker_of(&self, child: i32, provider: &str) -> (String, String) {
        let file = Path::new(&process::variable(child, "HOME")).join(".jan/config.toml");
        let config: toml::Table = fs::read_to_string(file).unwrap().parse().unwrap();
        let value = |key: &str| config["providers"][provider][key].as_str().unwrap().to_owned();
        (value("base_url"), value("api_key"))
    }
}
