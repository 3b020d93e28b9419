//! The reasons that a file or one of its lines cannot be imported.

use super::cells::CellError;

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("the file is not UTF-8; save it in that encoding, in Excel as \"CSV UTF-8\"")]
    NotUtf8,
    #[error("its operation is not {expected}")]
    OperationMismatch { expected: String },

    #[error("the line is longer than 8 MiB")]
    LineTooLong,
    #[error("expected one complete JSON object on each line")]
    NotJsonObject,
    #[error(
        "{}{}",
        .0.to_string().replace(" at line 1 column ", " at column "),
        if .0.is_eof() { "; each object must be on a single line" } else { "" }
    )]
    InvalidJson(serde_json::Error),

    #[error(transparent)]
    Csv(#[from] csv::Error),
    #[error("the file has CR line endings; save it as \"CSV UTF-8\"")]
    CrLineEndings,
    #[error(
        "the file is not JSON Lines, and no CSV header has the column {key_column}; --key-column names another"
    )]
    MissingHeader { key_column: String },
    #[error("--text names {column}, which is not a column")]
    UnknownTextColumn { column: String },
    #[error("the column {column} clashes with an earlier one")]
    ConflictingColumn { column: String },
    #[error("the row is longer than 8 MiB")]
    RowTooLong,
    #[error("a quote is never closed")]
    UnclosedQuote,
    #[error(
        "its {actual} cells do not fit the header's {expected}; look for a stray delimiter or quote"
    )]
    CellCountMismatch { expected: usize, actual: usize },
    #[error("{column} is {cell:?}, {error}")]
    InvalidCell { column: String, cell: String, error: CellError },
    #[error("business_key is empty")]
    EmptyBusinessKey,
    #[error("this is the header again; remove it")]
    RepeatedHeader,
    #[error("this is a row of totals; remove it")]
    TotalsRow,
    /// The message omits the position, which refers to JSON that was built from the row.
    #[error("{}", .0.to_string().split(" at line").next().unwrap_or_default())]
    InvalidRow(serde_json::Error),
}

#[cfg(test)]
mod tests {
    use std::{assert_matches, fs};

    use super::*;
    use crate::import::{CsvOptions, OfferReader};

    fn read_first_error(content: &str) -> ImportError {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, content).unwrap();
        let csv_options =
            CsvOptions { key_column: "id".into(), decimal: None, dates: None, text: Vec::new() };
        let mut reader = OfferReader::open(file.path(), "a:b", csv_options).unwrap();
        reader.read_row().unwrap().unwrap().1.unwrap_err()
    }

    #[test]
    fn invalid_csv_row_reports_its_values() {
        assert_matches!(
            read_first_error("id,total\no-1,1,50\n"),
            ImportError::CellCountMismatch { expected: 2, actual: 3 }
        );
        let error = read_first_error("id,priority\no-1,high\n");
        assert_matches!(error, ImportError::InvalidCell { error: CellError::NotInteger, .. });
        assert_eq!(error.to_string(), "priority is \"high\", which is not a whole number");
    }

    #[test]
    fn truncated_json_reports_column_and_hint() {
        let error = read_first_error("{\n");
        assert_matches!(error, ImportError::InvalidJson(_));
        assert_eq!(
            error.to_string(),
            "EOF while parsing an object at column 1; each object must be on a single line"
        );
    }
}
