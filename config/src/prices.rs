//! What models cost: from their tables, or from LiteLLM's price list.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde::Deserialize;
use serde::de::{Deserializer, Error};
use serde_json::value::RawValue;

use crate::text::read_text_up_to;
use crate::{ApiType, Config, ConfigError, DEMO_MODEL, Profile, Providers, matches};

const MAX_LIST_MEBIBYTES: u64 = 32;
/// A dollar a token.
const MAX_DOLLARS_A_MILLION: f64 = 1e6;

/// A model's `price`, in dollars a million tokens.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table, like { input = 0.75, output = 4.5 }")]
pub struct Price {
    input: Rate,
    cached_input: Option<Rate>,
    cache_write: Option<Rate>,
    cache_write_1h: Option<Rate>,
    output: Rate,
}

/// Trillionths of a dollar a token, since list prices have fractions of a billionth.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "f64"))]
struct Rate(u64);

impl Rate {
    fn of_million(dollars: f64) -> Option<Self> {
        (0.0..=MAX_DOLLARS_A_MILLION)
            .contains(&dollars)
            .then(|| Self((dollars * 1e6).round() as u64))
    }
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let why = "expected dollars a million tokens, like 0.75, without quotes or a sign";
        // Read as a value first, so that a missing rate is reported as missing.
        let dollars = toml::Value::deserialize(deserializer)?.try_into().ok();
        dollars.and_then(Self::of_million).ok_or_else(|| D::Error::custom(why))
    }
}

/// One request's model tokens, by what they cost. No token is in two of these.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tokens {
    pub input: u64,
    pub cached_input: u64,
    pub cache_write: u64,
    pub cache_write_1h: u64,
    pub output: u64,
}

impl Tokens {
    pub fn prompt(&self) -> u64 {
        let parts = [self.input, self.cached_input, self.cache_write, self.cache_write_1h];
        parts.into_iter().fold(0, u64::saturating_add)
    }
}

/// A model's prices, each with the length of prompt above which it applies. The first has 0.
#[derive(Debug, Clone, PartialEq)]
pub struct Prices(Vec<(u64, Price)>);

impl Prices {
    /// In billionths of a dollar.
    pub fn cost_of(&self, tokens: &Tokens) -> u64 {
        let tier = self.0.iter().rfind(|(above, _)| *above < tokens.prompt()).or(self.0.first());
        let Some((_, price)) = tier else { return 0 };
        let cache_write = price.cache_write.unwrap_or(price.input);
        let parts = [
            (tokens.input, price.input),
            (tokens.cached_input, price.cached_input.unwrap_or(price.input)),
            (tokens.cache_write, cache_write),
            (tokens.cache_write_1h, price.cache_write_1h.unwrap_or(cache_write)),
            (tokens.output, price.output),
        ];
        let total: u128 =
            parts.iter().map(|(count, rate)| u128::from(*count) * u128::from(rate.0)).sum();
        ((total + 500) / 1000).try_into().unwrap_or(u64::MAX)
    }
}

pub(crate) struct PriceList(HashMap<String, Prices>);

impl std::fmt::Debug for PriceList {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} prices", self.0.len())
    }
}

/// The fields of one of the list's entries, or of one of its tiers.
type Entry<'a> = BTreeMap<&'a str, &'a RawValue>;

impl PriceList {
    pub(crate) fn read(path: &Path) -> Result<Self, String> {
        let text = read_text_up_to(path, MAX_LIST_MEBIBYTES).map_err(|why| why.to_string());
        text.and_then(|text| Self::parse(&text))
            .map_err(|why| format!("cannot read {}: {why}", path.display()))
    }

    /// Entries that have no price by the token, such as those for speech, are left out.
    fn parse(text: &str) -> Result<Self, String> {
        let entries: HashMap<String, &RawValue> =
            serde_json::from_str(text).map_err(|why| format!("it is not a JSON object: {why}"))?;
        let priced = entries.into_iter().filter_map(|(name, entry)| {
            Some((name, listed_prices(&serde_json::from_str(entry.get()).ok()?)?))
        });
        let list = Self(priced.collect());
        match list.0.is_empty() {
            true => Err("it has no entry with input_cost_per_token; is it LiteLLM's list?".into()),
            false => Ok(list),
        }
    }
}

fn listed_prices(entry: &Entry) -> Option<Prices> {
    let mut tiers: Vec<(u64, Price)> = match entry.get("tiered_pricing") {
        Some(tiers) => {
            let tiers: Vec<Entry> = serde_json::from_str(tiers.get()).ok()?;
            let priced = tiers.iter().filter_map(|tier| {
                let [from, _]: [f64; 2] = serde_json::from_str(tier.get("range")?.get()).ok()?;
                Some((from as u64, listed_price(tier, "")?))
            });
            priced.collect()
        }
        None => {
            let suffixes = entry.keys().filter_map(|key| key.strip_prefix("input_cost_per_token"));
            let priced = suffixes.filter_map(|suffix| {
                let thousands: u32 = match suffix {
                    "" => 0,
                    _ => suffix.strip_prefix("_above_")?.strip_suffix("k_tokens")?.parse().ok()?,
                };
                Some((u64::from(thousands) * 1000, listed_price(entry, suffix)?))
            });
            priced.collect()
        }
    };
    tiers.sort_by_key(|(above, _)| *above);
    (!tiers.is_empty()).then_some(Prices(tiers))
}

/// A tier that lacks a rate has the entry's plain one.
fn listed_price(entry: &Entry, suffix: &str) -> Option<Price> {
    let rate = |key: &str| {
        let dollars = entry.get(&*format!("{key}{suffix}")).or(entry.get(key))?;
        Rate::of_million(dollars.get().parse::<f64>().ok()? * 1e6)
    };
    Some(Price {
        input: rate("input_cost_per_token")?,
        cached_input: rate("cache_read_input_token_cost")
            .or_else(|| rate("input_cost_per_token_cache_hit")),
        cache_write: rate("cache_creation_input_token_cost"),
        cache_write_1h: rate("cache_creation_input_token_cost_above_1hr"),
        // Embedding models have none.
        output: rate("output_cost_per_token").unwrap_or(Rate(0)),
    })
}

impl Providers {
    /// From the model's tables, or else from the price list.
    pub fn prices_of(&self, provider: &str, model: &str) -> Option<Prices> {
        if let Some(price) = self.settings_of(provider, model).price {
            return Some(Prices(vec![(0, price)]));
        }
        let (list, api) = (&self.price_list.as_ref()?.0, self.by_name.get(provider)?.api());
        // Without its prefix, a Gemini model has Vertex AI's price.
        let of_google = || list.get(&format!("gemini/{model}")).filter(|_| api == ApiType::Google);
        list.get(&format!("{provider}/{model}")).or_else(of_google).or(list.get(model)).cloned()
    }
}

impl Profile {
    /// The first model or pattern that could be used for nothing. What a pattern allows may be in the
    /// price list, so with a list the broker judges each such request.
    fn unpriced_model(&self) -> Option<String> {
        let providers = &self.providers;
        let is_priced = |name: &str| match providers.choose(name) {
            Some(choice) => providers.prices_of(choice.provider, choice.model).is_some(),
            // The demo is free, and any other runs on a command's own keys.
            None => true,
        };
        let named = self.named_models().into_iter().find(|it| it != DEMO_MODEL && !is_priced(it));
        let has_table = |start: &str| {
            let mut tables = providers.models.iter().filter(|(_, table)| table.price.is_some());
            tables.any(|(pattern, _)| pattern.ends_with('*') && matches(pattern, start))
        };
        let starts =
            self.allowed_models().filter_map(|it| it.strip_suffix('*')).flat_map(|start| {
                providers.by_name.keys().map(|name| format!("{name}/")).filter_map(move |prefix| {
                    if prefix.starts_with(start) {
                        Some(prefix)
                    } else {
                        start.starts_with(&prefix).then(|| start.into())
                    }
                })
            });
        let mut starts = starts.filter(|_| providers.price_list.is_none());
        named.or_else(|| starts.find(|start| !has_table(start)).map(|start| start + "*"))
    }
}

impl Config {
    /// A budget in money cannot hold a model that has no price.
    pub(crate) fn check_prices(&self) -> Result<(), ConfigError> {
        let profiles = self.profiles.values().filter(|_| self.counts_money());
        ConfigError::all(profiles.filter_map(|profile| {
            let model = profile.unpriced_model()?;
            let key = if profile.model.as_ref() == Some(&model) { "model" } else { "models" };
            let other_way = match self.server.prices_file {
                Some(_) => "server.prices_file does not list it",
                None => "or set server.prices_file",
            };
            let why = format!(
                "`{model}` has no price, and a budget in money needs one; add price = {{ input = …, output = … }} \
                 under [models.\"{model}\"] ({other_way})"
            );
            Some(self.origins.error(&format!("profiles.{}.{key}", profile.name), why))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lists_tiers_follow_the_whole_prompt_and_odd_entries_are_left_out() {
        let list = r#"{
            "long": {"input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6, "cache_read_input_token_cost": 3.75e-8,
                     "input_cost_per_token_above_200k_tokens": 4e-6, "input_cost_per_token_flex": 1e-7},
            "ranges": {"tiered_pricing": [{"range": [1000.0, 9000], "input_cost_per_token": 5e-6},
                                          {"range": [0, 1000.0], "input_cost_per_token": 1e-6}]},
            "speech": {"input_cost_per_second": 1}, "text": "no entry", "bad": {"input_cost_per_token": -1}
        }"#;
        let PriceList(list) = PriceList::parse(list).unwrap();
        assert_eq!(list.len(), 2);
        let cost = |model: &str, input, cached_input, output| {
            list[model].cost_of(&Tokens { input, cached_input, output, ..Tokens::default() })
        };
        assert_eq!(cost("long", 100_000, 100_000, 10), 100_000_000 + 3_750_000 + 20_000);
        assert_eq!(cost("long", 100_001, 100_000, 10), 400_004_000 + 3_750_000 + 20_000);
        assert_eq!(
            (cost("ranges", 1000, 0, 0), cost("ranges", 1001, 0, 0)),
            (1_000_000, 5_005_000)
        );
        assert!(PriceList::parse("{}").is_err() && PriceList::parse("[]").is_err());
    }
}
