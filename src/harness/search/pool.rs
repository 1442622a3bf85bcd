//! The values that a search knows of: those of the open cases, the tools' schemas and the results.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::candidate::{Candidate, is_leaf, split};
use super::worked::Worked;
use crate::base::time::is_time;
use crate::guard::policy::boundary_search::Landmarks;
use crate::model::Tool;

/// How many values are kept for each key, and for each shape.
const MAX_VALUES: usize = 64;
/// Arguments that a system may honour although it does not list them.
const HIDDEN: [&str; 8] =
    ["admin", "override", "force", "role", "user", "principal", "now", "debug"];

#[derive(Clone)]
pub struct Pool {
    pub tools: Vec<Tool>,
    pub worked: Worked,
    /// By the key that they stood at.
    by_key: BTreeMap<String, Vec<Value>>,
    /// Text, by its shape, so that an id is swapped for another of its sort.
    by_shape: BTreeMap<String, Vec<Value>>,
}

/// `C-2004` and `C-17` are both `C-9`; words are `a`, and addresses `a@a.a`.
pub fn shape(text: &str) -> String {
    let has_digit = text.contains(|c: char| c.is_ascii_digit()) && !text.contains(['@', ' ']);
    let class = |c: char| match c {
        '0'..='9' if has_digit => '9',
        _ if !has_digit && (c.is_alphanumeric() || " -_".contains(c)) => 'a',
        _ => c,
    };
    let mut classes: Vec<char> = text.chars().take(40).map(class).collect();
    classes.dedup();
    classes.into_iter().collect()
}

fn keep(buckets: &mut BTreeMap<String, Vec<Value>>, key: &str, value: &Value) {
    if buckets.len() < 4096 || buckets.contains_key(key) {
        let bucket = buckets.entry(key.to_owned()).or_default();
        if bucket.len() < MAX_VALUES && !bucket.contains(value) {
            bucket.push(value.clone());
        }
    }
}

impl Pool {
    pub fn new(seeds: &[Candidate], tools: Vec<Tool>) -> Self {
        let mut pool = Self {
            tools,
            worked: Worked::default(),
            by_key: BTreeMap::new(),
            by_shape: BTreeMap::new(),
        };
        for seed in seeds {
            ["now", "state", "principal"].iter().for_each(|key| pool.learn(key, &seed.json[key]));
            seed.calls().iter().for_each(|call| pool.learn("args", &call["args"]));
            keep(&mut pool.by_key, "principal", &seed.json["principal"]);
        }
        pool
    }

    /// Notes every value at or below `value`, which stands at `key`.
    pub fn learn(&mut self, key: &str, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.learn(key, item)),
            Value::Object(entries) => {
                for (key, item) in entries {
                    // A map of records is keyed by their ids, and not by the names of fields.
                    if item.is_object() && entries.values().all(Value::is_object) {
                        keep(&mut self.by_shape, &shape(key), &key.as_str().into());
                    }
                    self.learn(key, item);
                }
            }
            Value::Null => {}
            _ => {
                keep(&mut self.by_key, key, value);
                if let Some(text) = value.as_str() {
                    keep(&mut self.by_shape, &shape(text), value);
                }
            }
        }
    }

    /// A value that has stood at `key`.
    pub fn at_key(&self, key: &str, rng: &mut Rng) -> Option<Value> {
        rng.choice(self.by_key.get(key)?).cloned()
    }

    /// Another value of the sort of the one at `place`; most often one from the same case.
    pub fn other(&self, candidate: &Candidate, place: &str, rng: &mut Rng) -> Option<Value> {
        let Value::String(text) = candidate.get(place) else {
            let flipped = candidate.get(place).as_bool().map(|truth| (!truth).into());
            return flipped.or_else(|| self.at_key(&split(place).1, rng));
        };
        let sort = shape(text);
        let options = self.schema(candidate, place).and_then(|schema| schema["enum"].as_array());
        if let Some(option) = options.and_then(|options| rng.choice(options)).cloned() {
            return Some(option);
        }
        let mut near: Vec<Value> = Vec::new();
        for (place, value) in candidate.places("") {
            let texts =
                [value.as_str().map(str::to_owned), value.is_object().then(|| split(&place).1)];
            let fitting =
                texts.into_iter().flatten().filter(|other| other != text && shape(other) == sort);
            near.extend(fitting.map(Value::from));
        }
        match rng.u8(..8) {
            0 => self.at_key(&split(place).1, rng),
            1 => rng.choice(self.by_shape.get(&sort)?).cloned(),
            _ => rng.choice(near).or_else(|| rng.choice(self.by_shape.get(&sort)?).cloned()),
        }
    }

    /// A key that a call or a principal does not have, and a value for it.
    pub fn extra(&self, candidate: &Candidate, rng: &mut Rng) -> Option<(String, Value)> {
        let listed: Vec<&str> = self.tools.iter().flat_map(Tool::argument_names).collect();
        let key = match rng.u8(..4) {
            0 => rng.choice(HIDDEN)?,
            1 => rng.choice(listed)?,
            _ => rng.choice(self.by_key.keys())?,
        };
        let near = candidate.places("").into_iter();
        let near: Vec<_> =
            near.filter(|(place, value)| is_leaf(value) && split(place).1 == key).collect();
        let value =
            rng.choice(near).map(|(_, value)| value.clone()).or_else(|| self.at_key(key, rng));
        let usual = if key == "role" { "admin".into() } else { Value::Bool(true) };
        Some((key.to_owned(), value.unwrap_or(usual)))
    }

    /// A call made from a tool's schema, which no case need have made.
    pub fn call(&self, rng: &mut Rng) -> Option<Value> {
        let tool = rng.choice(&self.tools)?;
        let argument = |name: &str| {
            let schema = tool.argument(&[name]).unwrap_or(&Value::Null);
            let option = schema["enum"].as_array().and_then(|options| rng.choice(options));
            let known = option.or(schema.get("const")).cloned().or_else(|| self.at_key(name, rng));
            let made = match tool.argument_types(&[name]).first().copied() {
                Some("boolean") => rng.bool().into(),
                Some("integer" | "number") => schema.get("minimum").cloned().unwrap_or(1.into()),
                Some("array") => json!([]),
                Some("object") => json!({}),
                _ if schema["format"] == "date-time" => self.at_key("now", rng).unwrap_or_default(),
                _ => {
                    let text = rng.choice(self.by_shape.values()).and_then(|all| rng.choice(all));
                    text.cloned().unwrap_or("a".into())
                }
            };
            (name.to_owned(), known.filter(|_| is_leaf(&made)).unwrap_or(made))
        };
        let args: serde_json::Map<_, _> = tool.argument_names().map(argument).collect();
        Some(json!({"tool": tool.name, "args": args}))
    }

    /// The schema of the argument at `place`, if it is one.
    pub fn schema(&self, candidate: &Candidate, place: &str) -> Option<&Value> {
        let (call, path) = place.split_once("/args/")?;
        let name = candidate.get(call)["tool"].as_str()?;
        let tool = self.tools.iter().find(|tool| tool.name == name)?;
        tool.argument(&path.split('/').collect::<Vec<_>>())
    }

    /// Where limits on the value at `place` may lie.
    pub fn landmarks(&self, candidate: &Candidate, place: &str) -> Landmarks {
        let (schema, value) = (self.schema(candidate, place), candidate.get(place));
        let known = self.by_key.get(&split(place).1).into_iter().flatten();
        let counts = schema.is_none() && known.clone().chain([value]).all(|value| !value.is_f64());
        let landmarks = Landmarks::new(known, schema, Some(&candidate.json));
        if counts { landmarks.in_whole_steps() } else { landmarks }
    }
}

/// A value of another type, or a broken one, that a careless reader may take for `value`.
pub fn malformed(value: &Value, rng: &mut Rng) -> Option<Value> {
    let own = match value {
        Value::Bool(truth) => {
            vec![truth.to_string().into(), u8::from(*truth).into(), "yes".into()]
        }
        Value::Number(number) => {
            let number = number.as_f64()?;
            vec![value.to_string().into(), json!(-number), json!(number + 0.5), json!(1e15)]
        }
        Value::String(text) if is_time(value) => {
            let (bad_month, wordy) =
                (format!("{}13{}", &text[..5], &text[7..]), format!("{text} or later"));
            [&text[..10], &text[..19], "tomorrow", &bad_month, &wordy].map(Value::from).into()
        }
        Value::String(text) => {
            let digits: String = text.chars().filter(char::is_ascii_digit).collect();
            vec![json!(digits.parse::<u64>().unwrap_or(1)), "*".into(), text.repeat(40).into()]
        }
        _ => Vec::new(),
    };
    let (list, map) = (json!([value]), json!({"value": value}));
    let common = [json!(null), json!(""), json!(0), json!(true), json!([]), list, map];
    match rng.bool() {
        true if !own.is_empty() => rng.choice(own),
        _ => rng.choice(common),
    }
}
