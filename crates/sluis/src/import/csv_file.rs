//! Reads offers from CSV. The columns in `OFFER_FIELDS` set fields of the offer, and the others
//! form its payload.

use std::io::{self, BufRead, Read};

use csv::{ByteRecord, ReaderBuilder, Terminator};
use serde_json::{Map, Value, json};
use sluis_core::action::offer::Offer;
use sluis_server::wire;

use super::options::CsvOptions;
use super::{
    FatalError, ImportError, MAX_LINE_BYTES, OfferRow,
    cells::{self, CellError},
};

const OFFER_FIELDS: [&str; 12] = [
    "business_key",
    "operation",
    "pool",
    "event_id",
    "source_version",
    "priority",
    "not_before",
    "owner",
    "reason",
    "after",
    "withdraw",
    "exists_as",
];
/// Business keys that mark a totals row. Enqueuing such a row would invoice the file's total a
/// second time.
const TOTAL_ROW_KEYS: [&str; 8] =
    ["total", "totals", "subtotal", "grand total", "sum", "totaal", "subtotaal", "eindtotaal"];
/// Appended to the input to detect an unclosed quote: the reader then includes it in the last cell.
const END_SENTINEL: &[u8] = b"\n\0end\n";
const MAX_DEPTH: usize = 16;

type Input = io::Chain<Box<dyn BufRead>, &'static [u8]>;

pub struct CsvReader {
    reader: csv::Reader<io::Take<Input>>,
    /// The number of lines before the header.
    skipped_line_count: usize,
    columns: Vec<Column>,
    csv_options: CsvOptions,
}

struct Column {
    name: String,
    /// The path in the offer's JSON that receives the column's value.
    path: Vec<String>,
    is_text: bool,
}

impl CsvReader {
    /// The header is the first line of `head` that contains the key column. Lines above it, such as
    /// titles, are skipped.
    pub fn new(
        head: &[u8],
        mut input: Box<dyn BufRead>,
        csv_options: CsvOptions,
    ) -> Result<Self, FatalError> {
        if head.contains(&b'\r') && !head.contains(&b'\n') {
            return Err((1, ImportError::CrLineEndings));
        }
        let key = to_field_name(&csv_options.key_column);
        let header =
            head.split(|byte| *byte == b'\n').enumerate().find_map(|(skipped_line_count, line)| {
                let has_key = |delimiter: &u8| {
                    let cells = build_csv_reader(line, *delimiter)
                        .into_byte_records()
                        .flatten()
                        .next()
                        .unwrap_or_default();
                    cells.iter().any(|cell| to_field_name(&String::from_utf8_lossy(cell)) == key)
                };
                Some((skipped_line_count, *b",;\t|".iter().find(|delimiter| has_key(delimiter))?))
            });
        let Some((skipped_line_count, delimiter)) = header else {
            let missing = ImportError::MissingHeader { key_column: key };
            return Err((1, if head.contains(&0) { ImportError::NotUtf8 } else { missing }));
        };
        (0..skipped_line_count)
            .try_for_each(|_| input.skip_until(b'\n').map(drop))
            .map_err(|error| (1, error.into()))?;
        let mut sheet = Self {
            reader: build_csv_reader(input.chain(END_SENTINEL).take(0), delimiter),
            skipped_line_count,
            columns: Vec::new(),
            csv_options,
        };
        let (line, names) = sheet.read_record()?.unwrap_or_default();
        sheet.columns = parse_columns(
            &decode_cells(&names).map_err(|error| (line, error))?,
            &sheet.csv_options,
        )
        .map_err(|error| (line, error))?;
        Ok(sheet)
    }

    fn read_record(&mut self) -> Result<Option<(usize, ByteRecord)>, FatalError> {
        // An unclosed quote would make the rest of the file one cell.
        self.reader.get_mut().set_limit(MAX_LINE_BYTES as u64);
        let mut record = ByteRecord::new();
        let result = self.reader.read_byte_record(&mut record);
        // A record's position is where the reader started to scan, before any blank lines that it
        // skipped.
        let end_line = self.reader.position().line() as usize;
        let start_line = record.position().map_or(end_line, |position| position.line() as usize);
        let line = self.skipped_line_count
            + start_line.max(end_line.saturating_sub(
                record.as_slice().iter().filter(|byte| **byte == b'\n').count() + 1,
            ));
        match result {
            Ok(_) if self.reader.get_ref().limit() == 0 => Err((line, ImportError::RowTooLong)),
            Ok(_) if record.as_slice() == END_SENTINEL.trim_ascii() => Ok(None),
            Ok(_) if record.as_slice().ends_with(END_SENTINEL) => {
                Err((line, ImportError::UnclosedQuote))
            }
            Ok(has_record) => Ok(has_record.then_some((line, record))),
            Err(error) => Err((line, error.into())),
        }
    }

    fn parse_offer(&self, record: &ByteRecord) -> Result<Offer, ImportError> {
        let cells = decode_cells(record)?;
        let named_column_count = self
            .columns
            .iter()
            .rposition(|column| !column.name.is_empty())
            .map_or(0, |last| last + 1);
        let is_unexpected_cell = |(index, cell): (usize, &&str)| {
            !cell.is_empty() && self.columns.get(index).is_none_or(|column| column.name.is_empty())
        };
        if !(named_column_count..=self.columns.len()).contains(&cells.len())
            || cells.iter().enumerate().any(is_unexpected_cell)
        {
            return Err(ImportError::CellCountMismatch {
                expected: named_column_count,
                actual: cells.len(),
            });
        }
        let mut offer = json!({"business_key": "", "payload": {}});
        for (column, cell) in self.columns.iter().zip(cells).filter(|(_, cell)| !cell.is_empty()) {
            let value = self.parse_cell(column, cell).map_err(|error| {
                ImportError::InvalidCell { column: column.name.clone(), cell: cell.into(), error }
            })?;
            *column.path.iter().fold(&mut offer, |parent, segment| &mut parent[segment]) = value;
        }
        match offer["business_key"]
            .as_str()
            .unwrap_or_default()
            .to_lowercase()
            .trim_end_matches(':')
        {
            "" => return Err(ImportError::EmptyBusinessKey),
            key if to_field_name(key) == to_field_name(&self.csv_options.key_column) => {
                return Err(ImportError::RepeatedHeader);
            }
            key if TOTAL_ROW_KEYS.contains(&key) => {
                return Err(ImportError::TotalsRow);
            }
            _ => {}
        }
        serde_json::from_str::<wire::Offer>(&offer.to_string())
            .map(Offer::from)
            .map_err(ImportError::InvalidRow)
    }

    fn parse_cell(&self, column: &Column, cell: &str) -> Result<Value, CellError> {
        Ok(match column.path[0].as_str() {
            "priority" => cell.parse::<i32>().map_err(|_| CellError::NotInteger)?.into(),
            "withdraw" => match cell.to_lowercase().as_str() {
                "true" | "waar" => true.into(),
                "false" | "onwaar" => false.into(),
                _ => return Err(CellError::NotBoolean),
            },
            "after" => serde_json::from_str(cell).map_err(|_| CellError::NotJsonList)?,
            _ if column.is_text => cell.into(),
            "payload" => cells::normalize_cell(cell, &self.csv_options)?.into(),
            _ => cells::reject_scientific_notation(cell)?.into(),
        })
    }
}

impl Iterator for CsvReader {
    type Item = Result<OfferRow, FatalError>;

    /// Skips empty rows.
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            return Some(match self.read_record().transpose()? {
                Ok((_, record)) if record.as_slice().trim_ascii().is_empty() => continue,
                Ok((line, record)) => Ok((line, self.parse_offer(&record))),
                Err(error) => Err(error),
            });
        }
    }
}

/// Uses only LF as the terminator, so the reader's line count is exact. Trimming the cells
/// removes the CR.
fn build_csv_reader<R: Read>(input: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .terminator(Terminator::Any(b'\n'))
        .from_reader(input)
}

fn decode_cells(record: &ByteRecord) -> Result<Vec<&str>, ImportError> {
    record
        .iter()
        .map(|cell| str::from_utf8(cell).map(str::trim).map_err(|_| ImportError::NotUtf8))
        .collect()
}

/// Converts a header to a field name: `Unit Price` becomes `unit_price`.
fn to_field_name(header: &str) -> String {
    header.split_whitespace().collect::<Vec<_>>().join("_").to_lowercase()
}

fn parse_columns(headers: &[&str], csv_options: &CsvOptions) -> Result<Vec<Column>, ImportError> {
    let text_columns: Vec<_> = csv_options.text.iter().map(|name| to_field_name(name)).collect();
    let parse_column = |header: &&str| {
        let name = to_field_name(header);
        let path: Vec<String> = match name.as_str() {
            key if key == to_field_name(&csv_options.key_column) => vec!["business_key".into()],
            field if OFFER_FIELDS.contains(&field) => vec![field.into()],
            other => ["payload"]
                .into_iter()
                .chain(other.trim_start_matches("payload.").splitn(MAX_DEPTH, '.'))
                .map(Into::into)
                .collect(),
        };
        Column { is_text: text_columns.contains(&name), name, path }
    };
    let columns: Vec<_> = headers.iter().map(parse_column).collect();
    if let Some(unknown) =
        text_columns.iter().find(|name| columns.iter().all(|column| column.name != **name))
    {
        return Err(ImportError::UnknownTextColumn { column: unknown.clone() });
    }
    let mut used_paths = Value::Object(Map::new());
    for column in columns.iter().filter(|column| !column.name.is_empty()) {
        let slot = column.path.iter().try_fold(&mut used_paths, |parent, segment| {
            (!parent.is_boolean()).then(|| &mut parent[segment])
        });
        match slot {
            Some(slot @ Value::Null) => *slot = true.into(),
            _ => return Err(ImportError::ConflictingColumn { column: column.name.clone() }),
        }
    }
    Ok(columns)
}
