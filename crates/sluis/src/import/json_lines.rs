//! Reads offers from JSON Lines.

use std::io::{BufRead, Read};

use sluis_core::action::offer::Offer;
use sluis_server::wire;

use super::{FatalError, ImportError, MAX_LINE_BYTES, OfferRow};

pub struct JsonLinesReader {
    input: Box<dyn BufRead>,
    line_number: usize,
}

impl JsonLinesReader {
    pub fn new(input: Box<dyn BufRead>) -> Self {
        Self { input, line_number: 0 }
    }
}

impl Iterator for JsonLinesReader {
    type Item = Result<OfferRow, FatalError>;

    /// Skips blank lines.
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            self.line_number += 1;
            let mut line = Vec::new();
            return Some(
                match self.input.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line) {
                    Ok(0) => return None,
                    Ok(MAX_LINE_BYTES) => Err((self.line_number, ImportError::LineTooLong)),
                    Ok(_) if line.trim_ascii().is_empty() => continue,
                    Ok(_) => Ok((self.line_number, parse_offer(&line))),
                    Err(error) => Err((self.line_number, error.into())),
                },
            );
        }
    }
}

fn parse_offer(line: &[u8]) -> Result<Offer, ImportError> {
    // Concatenated files can have a byte order mark at the start of any line.
    let line = str::from_utf8(line)
        .map_err(|_| ImportError::NotUtf8)?
        .trim_start_matches('\u{feff}')
        .trim();
    if !line.starts_with('{') {
        return Err(ImportError::NotJsonObject);
    }
    serde_json::from_str::<wire::Offer>(line).map(Offer::from).map_err(ImportError::InvalidJson)
}
