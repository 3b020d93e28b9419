//! The options for reading a CSV file.

use clap::Args;
use sluis_core::named_enum;

use crate::arguments::parse_choice;

#[derive(Args, Clone)]
#[command(next_help_heading = "CSV")]
pub struct CsvOptions {
    /// The column that contains the business key
    #[arg(long, default_value = "business_key", value_name = "COLUMN")]
    pub key_column: String,
    /// point or comma, for numbers such as 1.355
    #[arg(long, value_parser = parse_choice::<DecimalMark>)]
    pub decimal: Option<DecimalMark>,
    /// dmy or mdy, for dates such as 01-02-2026
    #[arg(long, value_parser = parse_choice::<DateOrder>)]
    pub dates: Option<DateOrder>,
    /// Columns to keep as text, even if their values look like numbers or dates
    #[arg(long, value_delimiter = ',', value_name = "COLUMNS")]
    pub text: Vec<String>,
}

named_enum! {
    pub enum DecimalMark { Point, Comma }
}

named_enum! {
    pub enum DateOrder { Dmy, Mdy }
}
