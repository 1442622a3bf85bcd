//! A reply's bytes as a value. What cannot be read whole is never passed off as text, since a goal
//! would find nothing in it.

use std::borrow::Cow;
use std::io::{Error, Read};

use encoding_rs::{Encoding, UTF_8};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use serde_json::Value;

use super::events::Stream;
use super::{HeaderMap, HeaderName};
use crate::base::json;
use crate::base::text::{lower_first, one_line};
use crate::transport::MAX_REPLY;

/// All its values, in lowercase and fit to show.
fn header<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Cow<'a, str> {
    let mut values = headers.get_all(name).iter();
    let is_plain = |value: &&str| {
        value.len() < 200 && !value.contains(|c: char| c.is_ascii_uppercase() || c == '\t')
    };
    match (values.next().map(|first| first.to_str().ok().filter(is_plain)), values.next()) {
        (None, _) => "".into(),
        (Some(Some(only)), None) => only.trim().into(),
        _ => {
            let all = headers.get_all(name).iter().map(|it| String::from_utf8_lossy(it.as_bytes()));
            one_line(all.collect::<Vec<_>>().join(",").trim(), 200).to_lowercase().into()
        }
    }
}

/// The JSON that it holds, or else its text, or null if it is empty; and its events, if it has any.
pub fn read(headers: &HeaderMap, bytes: &[u8]) -> Result<(Value, Option<Stream>), String> {
    let text = text(headers, bytes)?;
    if text.is_empty() {
        return Ok((Value::Null, None));
    }
    let kind = header(headers, &CONTENT_TYPE);
    let parsed = json::parse(&text);
    let stream = Stream::read(&text, &kind, parsed.is_ok());
    let cause = match parsed {
        Ok(value) => return Ok((value, stream)),
        Err(cause) => cause,
    };
    let starts = |starts: &[&str]| starts.iter().any(|start| text.trim_start().starts_with(start));
    // Servers often label a plain "Forbidden" as JSON, and nothing in that is escaped.
    let is_broken_json =
        starts(&["{\"", "[{", "[\""]) || (kind.contains("json") && starts(&["{", "[", "\""]));
    if is_broken_json && stream.is_none() {
        return Err(format!("it is not valid JSON: {}", json::explain(&cause)));
    }
    Ok((text.into(), stream))
}

/// The bytes as text, by the compression and the character set that the headers declare.
pub fn text(headers: &HeaderMap, bytes: &[u8]) -> Result<String, String> {
    if bytes.is_empty() {
        return Ok(String::new());
    }
    let mut bytes = Cow::Borrowed(bytes);
    let codings = header(headers, &CONTENT_ENCODING);
    for coding in codings.rsplit(',').map(str::trim).filter(|it| !["", "identity"].contains(it)) {
        bytes = Cow::Owned(decompress(coding, &bytes).map_err(|error| {
            format!("it is not whole `{coding}` data: {}", lower_first(&error.to_string()))
        })?);
        if bytes.len() > MAX_REPLY {
            return Err(format!("it unpacks to more than {} MiB", MAX_REPLY >> 20));
        }
    }
    let kind = header(headers, &CONTENT_TYPE);
    let charset = kind.split([';', ',']).find_map(|part| part.trim().strip_prefix("charset="));
    let encoding =
        charset.map_or(Some(UTF_8), |name| Encoding::for_label(name.trim_matches('"').as_bytes()));
    let (text, encoding, is_malformed) =
        encoding.ok_or("its character set is unknown")?.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(format!("it is not {} text", encoding.name()));
    }
    Ok(text.into_owned())
}

/// Stops just past [`MAX_REPLY`].
fn decompress(coding: &str, mut packed: &[u8]) -> Result<Vec<u8>, Error> {
    let mut unpacked = Vec::new();
    while !packed.is_empty() && unpacked.len() <= MAX_REPLY {
        let frame: Box<dyn Read> = match coding {
            "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(&mut packed)),
            "deflate" => Box::new(ZlibDecoder::new(&mut packed)),
            "br" => Box::new(brotli_decompressor::Decompressor::new(&mut packed, 1 << 16)),
            "zstd" => Box::new(
                ruzstd::decoding::StreamingDecoder::new(&mut packed).map_err(Error::other)?,
            ),
            _ => return Err(Error::other("evalctl knows `gzip`, `deflate`, `br` and `zstd`")),
        };
        frame.take((MAX_REPLY + 1 - unpacked.len()) as u64).read_to_end(&mut unpacked)?;
    }
    Ok(unpacked)
}
