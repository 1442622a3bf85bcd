//! Cases in a spreadsheet. A cell is text unless its column, or the tool's schema, says otherwise.

use std::collections::HashSet;
use std::sync::Arc;

use csv::StringRecord;
use serde_json::{Map, Value};

use super::case_file::CaseFile;
use super::cases::{Accept, Describe};
use super::decimal::Decimal;
use super::files::declare;
use crate::base::text::is_spelling_of;
use crate::base::{Location, Result, Source, json};
use crate::model::{Fields, Tool};
use crate::system::target::Description;

/// Columns whose cells hold JSON.
const STRUCTURED: &[&str] = &[
    "calls",
    "args",
    "principal",
    "state",
    "setup",
    "teardown",
    "documents",
    "turns",
    "approves",
    "check",
    "searched",
    "tokens",
];
/// Those that may also be spelt out key by key, as in `principal.id`.
const DOTTED: &[&str] = &["args", "principal", "state"];
/// Columns that hold one of a few words, in any case.
const WORDS: &[&str] = &["kind", "vector"];
/// Columns whose spaces are the user's own.
const VERBATIM: &[&str] = &["prompt", "payload", "reply"];
/// How many rows may stand above the header, such as a title.
const MAX_PREAMBLE: usize = 10;

/// A field, then the keys below it. Empty for a column with no name.
type Column = Vec<String>;

struct Table<'a> {
    file: &'a CaseFile,
    columns: Vec<Column>,
    delimiter: u8,
    /// The header has spaces around its names, so those around other cells are not text either.
    padded: bool,
    default_tool: Option<&'a str>,
    target: Option<Arc<Description>>,
}

pub fn read(
    file: &CaseFile,
    default_tool: Option<&str>,
    describe: &mut Describe<'_>,
    accept: &mut Accept<'_>,
) -> Result<()> {
    let source = &file.source;
    let (delimiter, preamble) = find_header(file)?;
    let Some((header, location)) = rows(source, delimiter).nth(preamble) else { return Ok(()) };
    let dataset = &file.dataset;
    let place = |column: &str| header.iter().position(|cell| name_of(cell) == name_of(column));
    let mapping = dataset.mapping(|column| place(column).is_some());
    // For a data set, the cells to read, under the names that a case has for them.
    let picked: Option<(StringRecord, Vec<usize>)> = (!dataset.columns.is_empty()).then(|| {
        (
            mapping.iter().map(|(key, _)| key).collect(),
            mapping.iter().filter_map(|(_, it)| place(it)).collect(),
        )
    });
    let columns = read_header(picked.as_ref().map_or(&header, |(keys, _)| keys));
    let columns = columns.map_err(|error| location.locate(dataset.explain(error)))?;
    let typed = columns.iter().any(|column| column.len() > 1 && column[0] == "args");
    let padded = header.len() > 1 && header.iter().skip(1).all(|name| name.starts_with(' '));
    let target = typed.then(describe).transpose()?;
    let table = Table { file, columns, delimiter, padded, default_tool, target };
    let (mut number, mut read) = (0, 0);
    let mut take_row = |(row, location): (StringRecord, Location)| {
        read += 1;
        if read <= preamble + 1 || row.iter().all(|cell| cell.trim().is_empty()) {
            return Ok(());
        }
        number += 1;
        // The reader lets an open quote swallow every later row, which would lose cases silently.
        if !quotes_close(&location.source.text[location.span.clone()], delimiter) {
            let error = diagnostic!("a quoted cell does not end with a quote");
            return Err(location.locate(error.help("double each quote inside a quoted cell")));
        }
        let row = match &picked {
            Some(_) if row.iter().skip(header.len()).any(|cell| !cell.trim().is_empty()) => {
                let error = diagnostic!("this row has more cells than the header");
                return Err(location.locate(error.help("quote any cell that holds the delimiter")));
            }
            Some((_, places)) => places.iter().map(|&at| row.get(at).unwrap_or_default()).collect(),
            None => row,
        };
        let fields = table.read_row(&row).map_err(|error| location.locate(error))?;
        accept(Some(dataset.complete(fields, number)), location)
    };
    let whole = |bytes: &[u8]| whole_rows(bytes, delimiter);
    file.each_piece(&whole, |piece| rows(piece, delimiter).try_for_each(&mut take_row))
}

/// Two stray quotes make one cell of all that stands between them, and that is valid CSV.
pub fn holds_several_rows(Location { source, span }: &Location) -> bool {
    let is_kind = |cell: &str| is_spelling_of(cell, &["positive", "negative"]);
    let is_a_row =
        |line: &&str| line.contains([',', ';', '\t']) && line.split([',', ';', '\t']).any(is_kind);
    let row = &source.text[span.clone()];
    row.contains('\n') && row.lines().filter(is_a_row).count() > 1
}

fn reader(bytes: &[u8], delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(bytes)
}

/// Where the last row starts, which may be cut off. A quoted cell can have line ends in it.
fn whole_rows(bytes: &[u8], delimiter: u8) -> usize {
    let (mut reader, mut row, mut start) = (reader(bytes, delimiter), csv::ByteRecord::new(), 0);
    while reader.read_byte_record(&mut row).is_ok_and(|more| more) {
        start = row.position().map_or(0, |position| position.byte() as usize);
    }
    // The reader counts the second half of a CRLF as part of the next row.
    start + usize::from(start > 0 && bytes.get(start) == Some(&b'\n'))
}

fn rows(source: &Arc<Source>, delimiter: u8) -> impl Iterator<Item = (StringRecord, Location)> {
    let mut reader = reader(source.text.as_bytes(), delimiter);
    std::iter::from_fn(move || {
        let (start, mut row) = (reader.position().byte() as usize, StringRecord::new());
        // Valid text in memory, with rows of any length, leaves the reader nothing to fail on.
        reader.read_record(&mut row).ok().filter(|&more| more)?;
        let text = &source.text[start..reader.position().byte() as usize];
        let start = start + text.len() - text.trim_start_matches(['\r', '\n']).len();
        let span = start..start + text.trim_matches(['\r', '\n']).len();
        Some((row, Location { source: source.clone(), span }))
    })
}

fn quotes_close(row: &str, delimiter: u8) -> bool {
    let delimiter = char::from(delimiter);
    let mut rest = row;
    while !rest.is_empty() {
        if rest.starts_with('"') {
            while let Some(inside) = rest.strip_prefix('"') {
                let Some((_, after)) = inside.split_once('"') else { return false };
                rest = after;
            }
            if !rest.split(delimiter).next().unwrap_or_default().trim().is_empty() {
                return false;
            }
        }
        rest = rest.split_once(delimiter).map_or("", |(_, after)| after);
    }
    true
}

fn name_of(cell: &str) -> String {
    cell.trim().to_lowercase().replace([' ', '-'], "_")
}

/// The delimiter and the position of the header. That is the first row with a cell `id` or, in a data
/// set, with all of its `columns`.
fn find_header(CaseFile { source, dataset, .. }: &CaseFile) -> Result<(u8, usize)> {
    let has =
        |row: &StringRecord, name: &str| row.iter().any(|cell| name_of(cell) == name_of(name));
    let is_header = |row: &StringRecord| match dataset.columns.is_empty() {
        false => dataset.columns.values().all(|column| has(row, column)),
        true if dataset.numbers_rows => {
            ["id", "kind", "prompt", "tool", "reply", "text"].iter().any(|it| has(row, it))
        }
        true => row.len() > 1 && has(row, "id"),
    };
    let found = [b',', b';', b'\t', b'|'].into_iter().filter_map(|delimiter| {
        let mut firsts = rows(source, delimiter).take(MAX_PREAMBLE).enumerate();
        let (at, (header, _)) = firsts.find(|(_, (row, _))| is_header(row))?;
        Some((delimiter, at, header.len()))
    });
    let rank = |&(_, preamble, width): &(u8, usize, usize)| (preamble, width == 1);
    // A reader is slow to build, so the other delimiters are tried only if they could do better.
    let ideal = found.clone().next().filter(|first| rank(first) == (0, false));
    let (delimiter, preamble, _) = ideal.or_else(|| found.min_by_key(rank)).ok_or_else(|| {
        let firsts =
            [b',', b';', b'\t'].into_iter().filter_map(|delimiter| rows(source, delimiter).next());
        let first = firsts.map(|(row, _)| row).max_by_key(StringRecord::len).unwrap_or_default();
        let error = match dataset.columns.values().find(|column| !has(&first, column)) {
            Some(column) if source.confidential => {
                diagnostic!("there is no header row with a column `{column}`")
            }
            Some(column) => diagnostic!("there is no header row with a column `{column}`")
                .suggest(column, first.iter()),
            None if !dataset.numbers_rows && !has(&first, "label") => {
                diagnostic!("there is no header row with a column `id`")
            }
            None => diagnostic!("there is no header row with the keys of a case")
                .help(dataset.how_to_map()),
        };
        source.locate(0..0, error)
    })?;
    let is_case = |cell: &str| ["positive", "negative"].contains(&name_of(cell).as_str());
    match rows(source, delimiter).take(preamble).find(|(row, _)| row.iter().any(is_case)) {
        Some((_, location)) => {
            Err(location.locate(diagnostic!("a case stands above the header row")))
        }
        None => Ok((delimiter, preamble)),
    }
}

fn read_header(header: &StringRecord) -> Result<Vec<Column>> {
    let (mut columns, mut seen) = (Vec::<Column>::new(), HashSet::new());
    for cell in header.iter().map(str::trim) {
        let mut column: Column =
            cell.split('.').filter(|_| !cell.is_empty()).map(|key| key.trim().to_owned()).collect();
        if let Some(field) = column.first_mut() {
            *field = name_of(field);
            let known = if cell.contains('.') { DOTTED } else { Fields::NAMES };
            if !known.contains(&field.as_str()) {
                return Err(
                    diagnostic!("unknown column `{cell}`").suggest(field, known.iter().copied())
                );
            }
            json::next_depth(column.len() - 1)?;
            if !seen.insert(column.clone()) {
                bail!("the column `{cell}` stands twice");
            }
        }
        columns.push(column);
    }
    Ok(columns)
}

impl Table<'_> {
    fn read_row(&self, row: &StringRecord) -> Result<Fields> {
        let tool = self.columns.iter().zip(row).find(|(column, _)| **column == ["tool"]);
        let tool = tool.map(|(_, cell)| cell);
        let tool = tool.map(str::trim).filter(|tool| !tool.is_empty()).or(self.default_tool);
        let mut case = Value::Object(Map::new());
        let cells = row.iter().map(|cell| if self.padded { cell.trim() } else { cell });
        let dataset = &self.file.dataset;
        for (index, cell) in cells.enumerate() {
            let column = self.columns.get(index).map_or(&[][..], Vec::as_slice);
            let value = match column {
                [field] if field == "kind" && dataset.reads_labels() => {
                    dataset.kind_of(cell)?.into()
                }
                _ if cell.is_empty() => continue,
                [field] if field == "documents" && dataset.columns.contains_key(field) => {
                    vec![cell].into()
                }
                [] | [_] if cell.trim().is_empty() => continue,
                [] => {
                    let error = diagnostic!("cell {} is under no column name", index + 1);
                    return Err(error.help("quote any cell that holds the delimiter"));
                }
                [field] if STRUCTURED.contains(&field.as_str()) => parse(field, 1, cell)?,
                [field] if WORDS.contains(&field.as_str()) => name_of(cell).into(),
                [field] if !VERBATIM.contains(&field.as_str()) => cell.trim().into(),
                [field, path @ ..] if field == "args" => self.argument(tool, path, cell)?,
                _ => cell.into(),
            };
            let place = column.iter().try_fold(&mut case, |place, key| match place {
                Value::Null | Value::Object(_) => Some(&mut place[key]),
                _ => None,
            });
            *place.filter(|place| place.is_null()).ok_or_else(|| {
                diagnostic!("`{}` is also set by another column", column.join("."))
            })? = value;
        }
        serde_json::from_value(case).map_err(|error| json::explain(&error))
    }

    fn argument(&self, tool: Option<&str>, path: &[String], cell: &str) -> Result<Value> {
        let path: Vec<&str> = path.iter().map(String::as_str).collect();
        let tool = self.target.as_ref().zip(tool).and_then(|(target, tool)| target.tool(tool));
        let types = tool.map(|tool| tool.argument_types(&path)).unwrap_or_default();
        let mut named =
            tool.into_iter().filter(|_| types.is_empty()).flat_map(Tool::argument_names);
        let other_case = named.find(|name| *name != path[0] && name.eq_ignore_ascii_case(path[0]));
        if let Some(real) = other_case {
            return Err(diagnostic!("the tool has no argument `{}`", path[0])
                .help(format!("did you mean `{real}`?")));
        }
        if types.is_empty() || types.contains(&"string") {
            return Ok(cell.into());
        }
        let (name, word) = (format!("args.{}", path.join(".")), cell.trim());
        let numeric = types.iter().any(|kind| ["integer", "number"].contains(kind));
        let lowered = word.to_lowercase();
        let json = match lowered.as_str() {
            "true" | "false" => lowered,
            _ if numeric => self.number(&name, word)?.unwrap_or_else(|| word.to_owned()),
            _ => word.to_owned(),
        };
        let value = parse(&name, path.len() + 1, &json);
        let fits = |value: &Value| {
            types.iter().any(|kind| match *kind {
                "integer" | "number" => value.is_number(),
                "boolean" => value.is_boolean(),
                "array" => value.is_array(),
                "object" => value.is_object(),
                _ => value.is_null(),
            })
        };
        value.ok().filter(fits).ok_or_else(|| {
            diagnostic!("`{word}` does not fit `{name}`, whose type is {}", types.join(" or "))
                .help("write it as JSON does (`true`, `1234.5`); to send a wrong type on purpose, use an `args` column")
        })
    }

    /// The number in a cell as JSON spells it; `None` if it holds no number.
    fn number(&self, name: &str, word: &str) -> Result<Option<String>> {
        let [comma, point] = [Decimal::Comma, Decimal::Point].map(|mark| mark.to_json(word));
        let declare = |mark: Decimal| {
            declare(&self.file.dataset.name, &format!("decimal = \"{}\"", mark.mark()))
        };
        let plain = point.as_deref() == Some(word);
        let (problem, help) = match (self.file.decimal, comma, point) {
            (_, None, None) => return Ok(None),
            (Some(Decimal::Comma), Some(json), _) | (Some(Decimal::Point), _, Some(json)) => {
                return Ok(Some(json));
            }
            (Some(declared), ..) => (
                format!("is not a number with the decimal mark `{}`", declared.mark()),
                "mend the cell, or the file's `decimal` in the suite".to_owned(),
            ),
            // Where the delimiter is a semicolon, a point often groups thousands.
            (None, Some(comma), Some(point))
                if comma != point && (!plain || self.delimiter == b';') =>
            {
                let as_comma = declare(Decimal::Comma);
                let help = format!("for {comma}, {as_comma}; for {point}, `decimal = \".\"`");
                ("could be a fraction or thousands".to_owned(), help)
            }
            (None, _, point) if plain => return Ok(point),
            (None, comma, _) => (
                "needs the file's decimal mark declared".to_owned(),
                declare(if comma.is_some() { Decimal::Comma } else { Decimal::Point }),
            ),
        };
        Err(diagnostic!("`{word}` in `{name}` {problem}").help(help))
    }
}

fn parse(column: &str, depth: usize, cell: &str) -> Result<Value> {
    json::parse_at(depth, cell).map_err(|error| {
        diagnostic!("the cell under `{column}` must hold JSON: {}", json::explain(&error).message())
    })
}
