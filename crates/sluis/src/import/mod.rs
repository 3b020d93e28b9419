//! Streams offers from a file in JSON Lines format, or in CSV as spreadsheets export it.

mod cells;
mod csv_file;
mod error;
#[cfg(test)]
mod fuzz;
mod json_lines;
mod options;

use std::{
    fmt::Display,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use sluis_core::action::offer::Offer;

use self::{csv_file::CsvReader, json_lines::JsonLinesReader};
pub use self::{error::ImportError, options::CsvOptions};
use crate::error::{CliError, CliResult};

/// Well above the 1 MiB payload limit, because escape sequences are longer than the characters that
/// they encode.
const MAX_LINE_BYTES: usize = 8 << 20;
/// The number of leading bytes in which to detect the format and find the CSV header.
const HEAD_BYTES: u64 = 64 << 10;

/// A line number, and the line's offer or parse error.
pub type OfferRow = (usize, Result<Offer, ImportError>);
/// A line number, and an error that prevents reading the rest of the file.
type FatalError = (usize, ImportError);

pub struct OfferReader {
    pub name: String,
    operation: String,
    rows: Box<dyn Iterator<Item = Result<OfferRow, FatalError>>>,
}

impl OfferReader {
    pub fn open(path: &Path, operation: &str, csv_options: CsvOptions) -> CliResult<Self> {
        let to_read_error =
            |error| CliError::usage(format!("cannot read {}: {error}", path.display()));
        let (name, mut input): (_, Box<dyn Read>) = match path.to_str() {
            Some("-") => ("standard input".into(), Box::new(io::stdin().lock())),
            _ => (path.display().to_string(), Box::new(File::open(path).map_err(to_read_error)?)),
        };
        let mut head = Vec::new();
        input.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(to_read_error)?;
        let head = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head);
        let input: Box<dyn BufRead> =
            Box::new(BufReader::new(io::Cursor::new(head.to_vec()).chain(input)));
        let rows: Box<dyn Iterator<Item = _>> = match head.trim_ascii_start().first() {
            None | Some(b'{' | b'[') => Box::new(JsonLinesReader::new(input)),
            Some(_) => Box::new(
                CsvReader::new(head, input, csv_options)
                    .map_err(|(line, error)| build_line_error(&name, line, &error))?,
            ),
        };
        Ok(Self { name, operation: operation.into(), rows })
    }

    pub fn read_row(&mut self) -> CliResult<Option<OfferRow>> {
        let row = self
            .rows
            .next()
            .transpose()
            .map_err(|(line, error)| self.to_line_error(line, &error))?;
        let assign_operation = |offer: Offer| match offer.operation {
            Some(other) if other != self.operation => {
                Err(ImportError::OperationMismatch { expected: self.operation.clone() })
            }
            _ => Ok(Offer { operation: Some(self.operation.clone()), ..offer }),
        };
        Ok(row.map(|(line, offer)| (line, offer.and_then(assign_operation))))
    }

    pub fn to_line_error(&self, line: usize, error: &impl Display) -> CliError {
        build_line_error(&self.name, line, error)
    }
}

fn build_line_error(name: &str, line: usize, error: &impl Display) -> CliError {
    CliError::failed(format!("{name}, line {line}: {error}. Nothing was enqueued."))
}
