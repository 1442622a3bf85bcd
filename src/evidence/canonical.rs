//! A record's RFC 8785 form, which is what is hashed and signed. It is made a few rows at a time,
//! on every core, so that a large record is never held twice.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Record;
use crate::diagnostics::{Diagnostic, Hasher, Result};

const ROWS: &str = "cases";

fn put(value: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    serde_json_canonicalizer::to_writer(value, out)
        .map_err(|error| Diagnostic::new(error.to_string()))
}

/// The whole of it.
pub fn bytes(record: &Value) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    put(record, &mut bytes).map(|()| bytes)
}

/// The digest of an object that has `fields`, with `rows` for the value of `cases`.
fn digest<'a, R: Sync>(
    fields: impl Iterator<Item = (&'a String, &'a Value)>,
    rows: &[R],
    put_row: impl Fn(&R, &mut Vec<u8>) -> Result<()> + Sync,
) -> Result<String> {
    let mut fields: Vec<_> = fields.collect();
    fields.sort_by(|a, b| a.0.encode_utf16().cmp(b.0.encode_utf16()));
    let mut hasher = Hasher::default();
    for (at, (key, value)) in fields.into_iter().enumerate() {
        let mut field = vec![if at == 0 { b'{' } else { b',' }];
        put(key, &mut field)?;
        field.push(b':');
        if key != ROWS {
            put(value, &mut field).map(|()| hasher.update(&field))?;
            continue;
        }
        field.push(b'[');
        hasher.update(&field);
        let spell = |rows: &[R]| {
            rows.iter().try_fold(Vec::new(), |mut bytes, row| {
                bytes.push(b',');
                put_row(row, &mut bytes).map(|()| bytes)
            })
        };
        let mut is_first = true;
        for batch in rows.chunks(1 << 13) {
            for bytes in batch.par_chunks(1 << 9).map(spell).collect::<Result<Vec<_>>>()? {
                hasher.update(&bytes[usize::from(std::mem::take(&mut is_first))..]);
            }
        }
        hasher.update(b"]");
    }
    hasher.update(b"}");
    Ok(hasher.finish().to_string())
}

/// `record` is left as it was.
pub fn digest_of_record(record: &mut Record) -> Result<String> {
    let rows = std::mem::take(&mut record.cases);
    let head = serde_json::json!(record);
    record.cases = rows;
    digest(head.as_object().into_iter().flatten(), &record.cases, put)
}

pub fn digest_of_value(record: &Value) -> Result<String> {
    match record.as_object().zip(record[ROWS].as_array()) {
        Some((fields, rows)) => digest(fields.iter(), rows, put),
        None => bytes(record).map(|bytes| crate::diagnostics::sha256(&bytes)),
    }
}

/// `None` if the text is not that of a record.
pub fn digest_of_text(record: &RawValue) -> Option<String> {
    let parse = |raw: &RawValue| serde_json::from_str::<Value>(raw.get()).ok();
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(record.get()).ok()?;
    let rows: Vec<&RawValue> = serde_json::from_str(fields.get(ROWS)?.get()).ok()?;
    let value = |(key, raw): (String, &RawValue)| {
        (key != ROWS).then(|| parse(raw)).unwrap_or(Some(Value::Null)).map(|value| (key, value))
    };
    let head: BTreeMap<_, _> = fields.into_iter().map(value).collect::<Option<_>>()?;
    digest(head.iter(), &rows, |row, out| put(&parse(row), out)).ok()
}
