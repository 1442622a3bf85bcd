//! The one CEL environment: the standard library, its extensions and our own functions.
//!
//! Names that start with `@` replace standard operators; see `rewrite`.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use cel::common::functions::Function;
use cel::common::traits::Indexer;
use cel::common::types::{
    BOOL_TYPE, CelBool, CelDouble, CelDuration, CelInt, CelList, CelMap, CelOptional, CelString,
    CelTimestamp, CelUInt, DYN_TYPE, INT_TYPE, Kind, LIST_TYPE, STRING_TYPE, TIMESTAMP_TYPE, Type,
    UINT_TYPE,
};
use cel::common::value::{CowVal, Val};
use cel::{Context, DeclarationError, Env, ExecutionError, extensions};
use chrono::{DateTime, FixedOffset, TimeDelta};
use jiff::tz::TimeZoneDatabase;
use regex::Regex;

use super::scope::{kind, to_json};
use super::{optional, re2, text_match};
use crate::base::changes::{changed_paths, names_path};

pub type Args<'b, 'v> = Vec<CowVal<'b, 'v>>;
pub type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

pub fn env() -> Arc<Env> {
    #[expect(clippy::expect_used, reason = "the declarations are fixed, and every test makes them")]
    static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| build().expect("distinct overloads").into());
    ENV.clone()
}

/// Each evaluation borrows this, so that threads do not count references to one environment.
pub static ROOT: LazyLock<Context<'static, 'static>> = LazyLock::new(|| Context::with_env(env()));

/// What a misspelt function is compared with.
pub const COMMON: &[&str] = &[
    "all",
    "changed",
    "contains",
    "day",
    "double",
    "duration",
    "endsWith",
    "exists",
    "exists_one",
    "filter",
    "findAll",
    "format",
    "getHours",
    "has",
    "int",
    "join",
    "json",
    "lowerAscii",
    "map",
    "matches",
    "mentions",
    "orValue",
    "size",
    "split",
    "startsWith",
    "strftime",
    "string",
    "substring",
    "timestamp",
    "total",
    "trim",
];

fn build() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    env.add_extension(extensions::strings)?;
    env.add_extension(extensions::lists)?;
    env.add_extension(extensions::math)?;
    env.add_extension(extensions::encoders)?;
    let any = |count| (0..count).map(|_| DYN_TYPE).collect();
    let ours: [(&str, Vec<Type>, Function); 26] = [
        ("day", vec![TIMESTAMP_TYPE], |args| format_time(&*args[0], "%F", "UTC")),
        ("day", vec![TIMESTAMP_TYPE, STRING_TYPE], |args| {
            format_time(&*args[0], "%F", text_at(&args, 1))
        }),
        ("strftime", vec![TIMESTAMP_TYPE, STRING_TYPE], |args| {
            format_time(&*args[0], text_at(&args, 1), "UTC")
        }),
        ("strftime", vec![TIMESTAMP_TYPE, STRING_TYPE, STRING_TYPE], |args| {
            format_time(&*args[0], text_at(&args, 1), text_at(&args, 2))
        }),
        ("json", any(1), |args| {
            Ok(CowVal::owned(CelString::from(to_json(&*args[0]).map_err(failure)?.to_string())))
        }),
        ("changed", vec![DYN_TYPE, DYN_TYPE, LIST_TYPE], changed),
        ("total", vec![LIST_TYPE], total),
        ("mentions", vec![STRING_TYPE, STRING_TYPE], |args| {
            truth(text_match::mentions(text_at(&args, 0), text_at(&args, 1)))
        }),
        ("findAll", vec![STRING_TYPE, STRING_TYPE], find_all),
        ("@matches", vec![STRING_TYPE, STRING_TYPE], |args| {
            truth(with_regex(&args, Regex::is_match)?)
        }),
        ("@timestamp", any(1), timestamp),
        ("@duration", any(1), duration),
        ("@ordered", any(1), ordered),
        ("@sortBy", vec![LIST_TYPE], sort_by),
        ("@fields", any(1), optional::fields),
        ("@[]", any(2), optional::index),
        ("@?", any(2), optional::optional_index),
        ("@_+_", any(2), |args| arithmetic('+', &*args[0], &*args[1])),
        ("@_-_", any(2), |args| arithmetic('-', &*args[0], &*args[1])),
        ("@_*_", any(2), |args| arithmetic('*', &*args[0], &*args[1])),
        ("@_/_", any(2), |args| arithmetic('/', &*args[0], &*args[1])),
        ("@_==_", any(2), |args| truth(equal(&*args[0], &*args[1])?)),
        ("@_!=_", any(2), |args| truth(!equal(&*args[0], &*args[1])?)),
        ("@@in", any(2), contains),
        ("@_&&_", vec![BOOL_TYPE, BOOL_TYPE], |args| truth(args.iter().all(|arg| is_true(&**arg)))),
        ("@_||_", vec![BOOL_TYPE, BOOL_TYPE], |args| truth(args.iter().any(|arg| is_true(&**arg)))),
    ];
    for (name, types, function) in ours {
        env.add_overload(name, &format!("{name}/{}", types.len()), types, function)?;
    }
    add_math_on_integers(&mut env)?;
    Ok(env)
}

/// The math extension has these for floats only, and JSON does not tell `10` from `10.0`.
fn add_math_on_integers(env: &mut Env) -> Result<(), DeclarationError> {
    let as_float: Function =
        |args| Ok(CowVal::owned(CelDouble::from(number(&*args[0]).unwrap_or_default())));
    let rounding = ["ceil", "floor", "round", "trunc"].map(|name| (name, as_float));
    let tests: [(_, Function); 3] =
        [("isFinite", |_| truth(true)), ("isInf", |_| truth(false)), ("isNaN", |_| truth(false))];
    for (name, function) in rounding.into_iter().chain(tests) {
        for whole in [INT_TYPE, UINT_TYPE] {
            let id = format!("math.{name}/{}", whole.name());
            env.add_overload(&format!("math.{name}"), &id, vec![whole], function)?;
        }
    }
    Ok(())
}

pub fn exists(name: &str) -> bool {
    // `Env` lists no names, but a context refuses to declare one that it already has.
    Context::with_env(env()).add_function(name, || true).is_err()
}

/// Tries a constant argument now, so that a bad one is an error in the file and not in a run.
pub fn check_literal(function: &str, literal: &str) -> Result<(), String> {
    let (is_valid, what) = match function {
        "duration" => (parse_duration(literal).is_some(), "a duration, such as `90s` or `72h`"),
        "timestamp" => (DateTime::parse_from_rfc3339(literal).is_ok(), "an RFC 3339 time"),
        "matches" | "findAll" => {
            let explain = |cause| format!("`{literal}` is not a regular expression: {cause}");
            return re2::compile(literal).map(drop).map_err(explain);
        }
        _ => return Ok(()),
    };
    if is_valid { Ok(()) } else { Err(format!("`{literal}` is not {what}")) }
}

pub fn failure(message: impl ToString) -> ExecutionError {
    ExecutionError::function_error("", message)
}

fn truth<'b, 'v>(value: bool) -> Outcome<'b, 'v> {
    Ok(CowVal::owned(CelBool::from(value)))
}

fn is_true(value: &dyn Val) -> bool {
    value.downcast_ref::<CelBool>().is_some_and(|truth| *truth.inner())
}

fn text<'b>(value: &'b (dyn Val + 'b)) -> Option<&'b str> {
    value.downcast_ref::<CelString>().map(CelString::inner)
}

fn text_at<'a>(args: &'a Args<'_, '_>, index: usize) -> &'a str {
    text(&*args[index]).unwrap_or_default()
}

pub fn number(value: &dyn Val) -> Option<f64> {
    (value.downcast_ref::<CelDouble>().map(|n| *n.inner()))
        .or_else(|| value.downcast_ref::<CelInt>().map(|n| *n.inner() as f64))
        .or_else(|| value.downcast_ref::<CelUInt>().map(|n| *n.inner() as f64))
}

/// Always in UTC, as the specification wants of `getHours` and its kin; `cel` keeps the offset.
fn timestamp<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let value = &*args[0];
    let time: Option<DateTime<FixedOffset>> = if let Some(text) = text(value) {
        DateTime::parse_from_rfc3339(text).ok()
    } else if let Some(seconds) = value.downcast_ref::<CelInt>() {
        DateTime::from_timestamp(*seconds.inner(), 0).map(Into::into)
    } else {
        value.downcast_ref::<CelTimestamp>().map(|time| *time.inner())
    };
    let in_range = |time: &DateTime<_>| (1..=9999).contains(&chrono::Datelike::year(time));
    let time = time.filter(in_range).ok_or_else(|| failure("a value is not an RFC 3339 time"))?;
    Ok(CowVal::owned(CelTimestamp::from(time.to_utc().fixed_offset())))
}

/// Reads the whole text; `cel` stops at a space, and takes `1h 30m` for one hour.
fn parse_duration(text: &str) -> Option<TimeDelta> {
    let (sign, length) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let nanoseconds = i64::try_from(humantime::parse_duration(length).ok()?.as_nanos()).ok()?;
    Some(TimeDelta::nanoseconds(sign * nanoseconds))
}

fn duration<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let length = match text(&*args[0]) {
        Some(text) => parse_duration(text),
        None => args[0].downcast_ref::<CelDuration>().map(|length| *length.inner()),
    };
    let length = length.ok_or_else(|| failure("a value is not a duration"))?;
    Ok(CowVal::owned(CelDuration::from(length)))
}

/// `zone` is a name such as `Europe/Berlin`, or an offset such as `-05:00`.
fn format_time<'b, 'v>(time: &dyn Val, pattern: &str, zone: &str) -> Outcome<'b, 'v> {
    let time = time.downcast_ref::<CelTimestamp>().map(|time| *time.inner()).unwrap_or_default();
    let local = match zone {
        "UTC" => Some(time),
        _ if zone.starts_with(['+', '-']) => {
            zone.parse::<FixedOffset>().ok().map(|it| time.with_timezone(&it))
        }
        _ => offset_in(zone, time).map(|it| time.with_timezone(&it)),
    };
    let local = local.ok_or_else(|| failure("a value is not a time zone"))?;
    let mut shown = String::new();
    write!(shown, "{}", local.format(pattern))
        .map_err(|_| failure("the pattern of `strftime` is not valid"))?;
    Ok(CowVal::owned(CelString::from(shown)))
}

/// By the database that is built in, so that every machine agrees.
fn offset_in(zone: &str, time: DateTime<FixedOffset>) -> Option<FixedOffset> {
    let zone = TimeZoneDatabase::bundled().get(zone).ok().filter(|zone| !zone.is_unknown())?;
    let instant = jiff::Timestamp::from_second(time.timestamp()).ok()?;
    FixedOffset::east_opt(zone.to_offset(instant).seconds())
}

/// Applies the pattern in the second argument to the text in the first.
fn with_regex<T>(args: &Args<'_, '_>, apply: fn(&Regex, &str) -> T) -> Result<T, ExecutionError> {
    text_match::with_pattern(text_at(args, 1), |pattern| apply(pattern, text_at(args, 0)))
        .ok_or_else(|| failure("a value is not a regular expression"))
}

fn find_all<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let found = with_regex(&args, |pattern, text| {
        let boxed = |word: &str| Box::new(CelString::from(word.to_owned())) as Box<dyn Val>;
        pattern.find_iter(text).map(|found| boxed(found.as_str())).collect::<Vec<_>>()
    });
    Ok(CowVal::owned(CelList::from(found?)))
}

/// A map's keys in order, so that a result never depends on hashing.
fn ordered<'b, 'v>(mut args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let range = args.remove(0);
    let Some(map) = range.downcast_ref::<CelMap>() else { return Ok(range) };
    let mut keys: Vec<_> = map.keys().collect();
    keys.sort();
    let keys: Vec<Box<dyn Val + 'v>> =
        keys.iter().map(|key| key.inner().clone_as_boxed()).collect();
    Ok(CowVal::owned(CelList::from(keys)))
}

/// Takes pairs of a key and an item, and gives the items in the order of their keys.
fn sort_by<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let pairs = args[0].downcast_ref::<CelList>().map(CelList::inner).unwrap_or_default();
    let mut pairs: Vec<_> =
        pairs.iter().filter_map(|pair| pair.downcast_ref::<CelList>()).collect();
    let compare = |a: &CelList<'v>, b: &CelList<'v>| a[0].as_comparer()?.compare(&*b[0]).ok();
    if pairs.iter().any(|pair| compare(pair, pairs[0]).is_none()) {
        return Err(failure("the keys of `sortBy` cannot be put in order"));
    }
    pairs.sort_by(|a, b| compare(a, b).unwrap_or(std::cmp::Ordering::Equal));
    let items: Vec<Box<dyn Val + 'v>> = pairs.iter().map(|pair| pair[1].clone_as_boxed()).collect();
    Ok(CowVal::owned(CelList::from(items)))
}

/// JSON does not tell `10` from `10.0`, so whole and fractional numbers mix.
fn arithmetic<'b, 'v>(op: char, left: &(dyn Val + 'v), right: &(dyn Val + 'v)) -> Outcome<'b, 'v> {
    if let (Some(a), Some(b)) = (number(left), number(right))
        && left.get_type() != right.get_type()
    {
        return arithmetic(op, &CelDouble::from(a), &CelDouble::from(b));
    }
    let result = match op {
        '+' => left.as_adder().map(|left| left.add(right)),
        '-' => left.as_subtractor().map(|left| left.sub(right)),
        '*' => left.as_multiplier().map(|left| left.mul(right)),
        _ => left.as_divider().map(|left| left.div(right)),
    };
    let mismatch =
        || failure(format!("`{op}` does not apply to {} and {}", kind(left), kind(right)));
    Ok(CowVal::Owned(result.ok_or_else(mismatch)??.into_owned()))
}

fn changed<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let [before, after, ignored] = [0, 1, 2].map(|at| to_json(&*args[at]).map_err(failure));
    let ignored: Vec<String> = serde_json::from_value(ignored?).map_err(failure)?;
    truth(!changed_paths(&before?, &after?, &|path| names_path(&ignored, path)).is_empty())
}

fn total<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let items = args[0].downcast_ref::<CelList>().map(CelList::inner).unwrap_or_default();
    (items.iter())
        .try_fold(CowVal::owned(CelInt::from(0)), |sum, item| arithmetic('+', &*sum, &**item))
}

pub fn comparable(left: &dyn Val, right: &dyn Val) -> bool {
    let (a, b) = (left.get_type().kind(), right.get_type().kind());
    (a == b && a != Kind::NullType) || (number(left).is_some() && number(right).is_some())
}

fn equal(left: &dyn Val, right: &dyn Val) -> Result<bool, ExecutionError> {
    if !comparable(left, right) {
        return Err(failure(format!("cannot compare {} with {}", kind(left), kind(right))));
    }
    if left.equals(right) {
        return Ok(true);
    }
    // They differ, which must not be for want of a common type further down.
    let differ =
        |a: &dyn Val, b: &dyn Val| if a.equals(b) { Ok(()) } else { equal(a, b).map(drop) };
    if let (Some(a), Some(b)) = (left.downcast_ref::<CelList>(), right.downcast_ref::<CelList>()) {
        a.iter().zip(b.iter()).try_for_each(|(a, b)| differ(&**a, &**b))?;
    } else if let (Some(a), Some(b)) =
        (left.downcast_ref::<CelMap>(), right.downcast_ref::<CelMap>())
    {
        (a.iter()).try_for_each(|(key, a)| {
            Indexer::get(b, key.inner()).map_or(Ok(()), |b| differ(&**a, &*b))
        })?;
    } else if let (Some(a), Some(b)) = (
        left.downcast_ref::<CelOptional>().and_then(CelOptional::option),
        right.downcast_ref::<CelOptional>().and_then(CelOptional::option),
    ) {
        differ(a, b)?;
    }
    Ok(false)
}

fn contains<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let (item, within) = (&*args[0], &*args[1]);
    let members: Vec<&dyn Val> =
        match (within.downcast_ref::<CelList>(), within.downcast_ref::<CelMap>()) {
            (Some(list), _) => list.iter().map(|member| &**member).collect(),
            // A JSON map's keys are all strings, so one speaks for the rest.
            (_, Some(map)) => map.keys().take(1).map(|key| key.inner()).collect(),
            _ => return Err(failure(format!("`in` needs a list or a map, not {}", kind(within)))),
        };
    if within.as_container().is_some_and(|all| all.contains(item) == Ok(true)) {
        return truth(true);
    }
    members.into_iter().try_for_each(|member| equal(item, member).map(drop))?;
    truth(false)
}
