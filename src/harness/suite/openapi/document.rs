//! An OpenAPI document as a JSON value.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::base::text::lower_first;
use crate::base::{Result, Source};

/// The largest published documents have about a million.
const MAX_NODES: usize = 20_000_000;

/// A YAML value. An integer beyond 64 bits is rounded, as it is in a JSON document.
struct Yaml(Value);

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(YamlVisitor).map(Self)
    }
}

struct YamlVisitor;

macro_rules! scalars {
    ($($visit:ident: $type:ty $(as $wider:ty)?),*) => {$(
        fn $visit<E: Error>(self, value: $type) -> Result<Value, E> {
            Ok(Value::from(value $(as $wider)?))
        }
    )*};
}

impl<'de> Visitor<'de> for YamlVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_str: &str, visit_f64: f64, visit_i64: i64, visit_u64: u64);
    scalars!(visit_i128: i128 as f64, visit_u128: u128 as f64);

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let items = std::iter::from_fn(|| items.next_element::<Yaml>().transpose());
        items.map(|item| Ok(item?.0)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut table = Map::new();
        while let Some((key, Yaml(value))) = entries.next_entry::<String, _>()? {
            table.insert(key, value);
        }
        Ok(table.into())
    }
}

pub fn read(source: &Source) -> Result<Value> {
    let document: Value = if source.text.trim_start().starts_with('{') {
        source.whole_json()?
    } else {
        let budget = serde_saphyr::budget! {
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            enforce_alias_anchor_ratio: false,
        };
        // Otherwise a property called `on` or `y` would be a boolean.
        let options = serde_saphyr::options! { strict_booleans: true, budget: budget };
        let read = serde_saphyr::from_str_with_options(&source.text, options);
        read.map(|Yaml(document)| document).map_err(|error| {
            let line = error.location().map_or(1, |place| place.line() as usize);
            let before = source.text.split_inclusive('\n').take(line.saturating_sub(1));
            let at = before.map(str::len).sum();
            let cause = lower_first(&error.without_snippet().to_string());
            source.locate(at..at, diagnostic!("invalid YAML: {cause}"))
        })?
    };
    if document.get("openapi").or(document.get("swagger")).is_none() {
        let error = diagnostic!("this is not an OpenAPI document");
        return Err(source.locate(0..0, error.help("it has no `openapi` or `swagger` key")));
    }
    Ok(document)
}
