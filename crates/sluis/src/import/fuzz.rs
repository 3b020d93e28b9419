//! Checks that no input makes the parsers of this module panic.

use sluis_fuzz::fuzz_parser;
use std::fs;

use super::{CsvOptions, OfferReader};

#[test]
fn offer_file_reader_never_panics() {
    let samples = [
        "\u{feff}business_key;total;date;a.b\r\no-1;1.355,90;31-12-2026;\"x;\"\"y\"\r\no-2;(€ 5,00);2026-01-02 09:00;4,9E+17\r\n",
        "{\"business_key\": 7, \"payload\": {\"a\": [1.50]}, \"not_before\": \"2027-01-05T09:00:00Z\"}\n",
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    fuzz_parser(4, &samples, |input| {
        fs::write(&file, input).unwrap();
        let csv_options = CsvOptions {
            key_column: "business_key".into(),
            decimal: None,
            dates: None,
            text: Vec::new(),
        };
        OfferReader::open(file.path(), "a:b", csv_options).is_ok_and(|mut offers| {
            std::iter::from_fn(|| offers.read_row().ok()?)
                .filter(|(_, offer)| offer.is_ok())
                .count()
                > 0
        })
    });
}
