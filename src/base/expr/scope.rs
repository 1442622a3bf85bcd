//! The variables of an evaluation, and the way between JSON and CEL values.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};

use cel::common::types::{
    CelBool, CelDouble, CelDuration, CelInt, CelList, CelMap, CelMapKey, CelNull, CelOptional,
    CelString, CelTimestamp, CelUInt, Kind,
};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use chrono::{DateTime, Utc};
use serde_json::{Number, Value};

use crate::base::json::is_container;
use crate::base::time;

/// Named values. Each is converted once, and only if an expression reads it.
#[derive(Default)]
pub struct Scope<'a> {
    variables: Vec<(&'a str, Binding<'a>)>,
    outer: Option<&'a dyn VariableResolver>,
}

enum Binding<'a> {
    Json(&'a Value, OnceLock<Box<dyn Val + 'a>>),
    Shared(&'a Arc<Value>, OnceLock<Arc<Conversion>>),
    Text(CelString<'a>),
    Number(CelInt),
    Time(CelTimestamp),
    List(&'a GrowingList),
}

/// A list that many scopes see as it grows, and whose items are each converted once.
pub struct GrowingList(CelList<'static>);

impl Default for GrowingList {
    fn default() -> Self {
        Self(Vec::new().into())
    }
}

impl GrowingList {
    pub fn push(&mut self, item: &Value) {
        let mut items = std::mem::take(self).0.into_inner();
        items.push(from_json(item, |text| text.to_owned().into()));
        self.0 = items.into();
    }
}

impl<'a> Scope<'a> {
    /// A scope that sees all of this one, and shares its conversions.
    pub fn inner(&self) -> Scope<'_> {
        Scope { variables: Vec::new(), outer: Some(self) }
    }

    pub fn with(self, name: &'a str, json: &'a Value) -> Self {
        self.bind(name, Binding::Json(json, OnceLock::new()))
    }

    /// As [`Self::with_some`], for a value that many scopes see in turn, as a state is.
    pub fn with_shared(self, name: &'a str, json: Option<&'a Arc<Value>>) -> Self {
        match json {
            Some(json) => self.bind(name, Binding::Shared(json, OnceLock::new())),
            None => self,
        }
    }

    /// Leaves the name unbound if there is no value: an error only where it is read.
    pub fn with_some(self, name: &'a str, json: Option<&'a Value>) -> Self {
        match json {
            Some(json) => self.with(name, json),
            None => self,
        }
    }

    pub fn with_list(self, name: &'a str, list: &'a GrowingList) -> Self {
        self.bind(name, Binding::List(list))
    }

    pub fn with_text(self, name: &'a str, text: &'a str) -> Self {
        self.bind(name, Binding::Text(text.into()))
    }

    pub fn with_number(self, name: &'a str, number: i64) -> Self {
        self.bind(name, Binding::Number(number.into()))
    }

    pub fn with_time(self, name: &'a str, time: DateTime<Utc>) -> Self {
        self.bind(name, Binding::Time(time.fixed_offset().into()))
    }

    fn bind(mut self, name: &'a str, value: Binding<'a>) -> Self {
        self.variables.push((name, value));
        self
    }
}

impl VariableResolver for Scope<'_> {
    /// `cel` asks for `args.amount` before it asks for `args`, so one field can be converted alone.
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        let (root, key) = name
            .bytes()
            .position(|it| it == b'.')
            .map_or((name, None), |at| (&name[..at], Some(&name[at + 1..])));
        let Some((_, value)) = self.variables.iter().find(|(known, _)| *known == root) else {
            return self.outer?.resolve(name);
        };
        Some(CowVal::Borrowed(match (value, key) {
            (_, Some(key)) if key.as_bytes().contains(&b'.') => return None,
            (Binding::Json(json, whole), Some(key)) if whole.get().is_none() => {
                let field = json.get(key).filter(|it| !is_container(it))?;
                return Some(CowVal::Owned(from_json(field, CelString::from)));
            }
            (Binding::Json(json, once), None) => {
                &**once.get_or_init(|| from_json(json, CelString::from))
            }
            (Binding::Shared(json, once), key) => {
                once.get_or_init(|| Conversion::of(json)).get(json, key)?
            }
            (Binding::Text(text), None) => text,
            (Binding::Number(number), None) => number,
            (Binding::Time(time), None) => time,
            (Binding::List(list), None) => &list.0,
            (_, Some(_)) => return None,
        }))
    }
}

/// A shared value, as far as it has been read. A call mostly changes one field of a state, and a goal
/// reads that one.
struct Conversion {
    /// While this is held, the value cannot be changed in place, nor its address be used again.
    source: Weak<Value>,
    whole: OnceLock<Box<dyn Val>>,
    /// Its first fields, by their place.
    fields: [OnceLock<Box<dyn Val>>; 8],
}

impl Conversion {
    /// Each thread remembers the latest few.
    fn of(json: &Arc<Value>) -> Arc<Self> {
        const CACHE_SIZE: usize = 4;
        thread_local!(static LATEST: RefCell<Vec<Arc<Conversion>>> = RefCell::default());
        LATEST.with_borrow_mut(|latest| {
            latest.retain(|it| it.source.strong_count() > 0);
            let at = latest.iter().position(|it| it.source.as_ptr() == Arc::as_ptr(json));
            let found = at.map(|at| latest.remove(at)).unwrap_or_else(|| {
                let (whole, fields) = Default::default();
                Arc::new(Self { source: Arc::downgrade(json), whole, fields })
            });
            latest.truncate(CACHE_SIZE - 1);
            latest.insert(0, found.clone());
            found
        })
    }

    /// `None` if the field is to be taken from the whole.
    fn get(&self, json: &Value, key: Option<&str>) -> Option<&dyn Val> {
        let (json, once) = match key {
            None => (json, &self.whole),
            Some(_) if self.whole.get().is_some() => return None,
            Some(key) => {
                let mut fields = json.as_object()?.iter().zip(&self.fields);
                fields
                    .find(|((name, _), _)| *name == key)
                    .map(|((_, field), once)| (field, once))?
            }
        };
        Some(&**once.get_or_init(|| from_json(json, |text| text.to_owned().into())))
    }
}

/// `string` borrows a text, or copies it.
fn from_json<'a, 'v>(json: &'a Value, string: fn(&'a str) -> CelString<'v>) -> Box<dyn Val + 'v> {
    match json {
        Value::Null => Box::new(CelNull),
        Value::Bool(boolean) => Box::new(CelBool::from(*boolean)),
        // Signed wherever it fits, since `1` in an expression is.
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(whole), _) => Box::new(CelInt::from(whole)),
            (_, Some(large)) => Box::new(CelUInt::from(large)),
            _ => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Value::String(text) => Box::new(string(text)),
        Value::Array(items) => Box::new(CelList::from(
            items.iter().map(|item| from_json(item, string)).collect::<Vec<_>>(),
        )),
        Value::Object(entries) => {
            let entry = |(key, value): (&'a String, _)| {
                (CelMapKey::String(string(key)), from_json(value, string))
            };
            Box::new(CelMap::from(entries.iter().map(entry).collect::<HashMap<_, _>>()))
        }
    }
}

pub fn to_json(value: &dyn Val) -> Result<Value, String> {
    Ok(if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().into()
    } else if let Some(whole) = value.downcast_ref::<CelInt>() {
        (*whole.inner()).into()
    } else if let Some(whole) = value.downcast_ref::<CelUInt>() {
        (*whole.inner()).into()
    } else if let Some(number) = value.downcast_ref::<CelDouble>() {
        Number::from_f64(*number.inner()).ok_or("a number is out of range")?.into()
    } else if let Some(boolean) = value.downcast_ref::<CelBool>() {
        (*boolean.inner()).into()
    } else if let Some(time) = value.downcast_ref::<CelTimestamp>() {
        time::to_json(time.inner().to_utc().fixed_offset())
    } else if let Some(length) = value.downcast_ref::<CelDuration>() {
        format!("{}s", length.inner().as_seconds_f64()).into()
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.iter().map(|item| to_json(&**item)).collect::<Result<_, _>>()?
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        let entries = map.iter().map(|(key, item)| match to_json(key.inner())? {
            Value::String(key) => Ok((key, to_json(&**item)?)),
            _ => Err("a map's keys must be strings".to_owned()),
        });
        Value::Object(entries.collect::<Result<_, _>>()?)
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.option().map_or(Ok(Value::Null), to_json)?
    } else if value.get_type().kind() == Kind::NullType {
        Value::Null
    } else {
        return Err(format!("{} cannot be written as JSON", kind(value)));
    })
}

/// A value's type, as messages name it.
pub fn kind(value: &dyn Val) -> &'static str {
    match value.get_type().kind() {
        Kind::Boolean => "a boolean",
        Kind::Int | Kind::UInt | Kind::Double => "a number",
        Kind::String => "a string",
        Kind::List => "a list",
        Kind::Map => "a map",
        Kind::NullType => "null",
        Kind::Timestamp => "a timestamp",
        Kind::Duration => "a duration",
        Kind::Bytes => "bytes",
        _ => "another kind of value",
    }
}
