//! Writes CSV for Excel with Dutch settings.

use std::io::{self, Write};

pub struct Spreadsheet<W: Write> {
    writer: csv::Writer<W>,
    columns: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    /// Gets a leading apostrophe unless it starts with a letter, so that it is never read as a
    /// formula, a date or a rounded number.
    Text(&'a str),
    /// Digits with a decimal point, which becomes a comma.
    Number(&'a str),
    /// In ISO 8601.
    Date(&'a str),
}

impl<W: Write> Spreadsheet<W> {
    /// Writes the byte order mark and the header row.
    pub fn new(mut output: W, columns: &'static [&'static str]) -> io::Result<Self> {
        output.write_all("\u{feff}".as_bytes())?;
        let mut writer = csv::WriterBuilder::new()
            .delimiter(b';')
            .terminator(csv::Terminator::CRLF)
            .from_writer(output);
        writer.write_record(columns)?;
        Ok(Self { writer, columns })
    }

    /// Each column takes the first of `cells` with its name, and is otherwise empty.
    pub fn write_row(&mut self, cells: &[(&str, Cell)]) -> io::Result<()> {
        let format_column = |column: &&str| match cells.iter().find(|(name, _)| name == column) {
            None => String::new(),
            Some((_, Cell::Text(text)))
                if text.starts_with(|first: char| !first.is_alphabetic()) =>
            {
                format!("'{text}")
            }
            Some((_, Cell::Text(text) | Cell::Date(text))) => (*text).into(),
            Some((_, Cell::Number(digits))) => digits.replace('.', ","),
        };
        Ok(self.writer.write_record(self.columns.iter().map(format_column))?)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
