//! Terminal output: tables, sections and JSON.

use std::{collections::BTreeMap, fmt::Display};

pub use sluis_core::value::text::{escape_control_characters, quote_shell_argument};

/// Like `println!`, but ignores write errors, such as the broken pipe after `head` exits.
macro_rules! print_line {
    ($($text:tt)*) => {{
        use std::io::Write;
        _ = writeln!(std::io::stdout(), $($text)*);
    }};
}

/// Formats `counts` as `3 created, 1 known`.
pub fn format_counts(counts: &BTreeMap<impl Display, u64>) -> String {
    counts.iter().map(|(label, count)| format!("{count} {label}")).collect::<Vec<_>>().join(", ")
}

pub fn print_json(value: &impl serde::Serialize) -> serde_json::Result<()> {
    print_line!("{}", serde_json::to_string_pretty(value)?);
    Ok(())
}

/// Prints `rows` in aligned columns, with control characters escaped.
pub fn print_table<const N: usize>(rows: &[[String; N]]) {
    let get_width =
        |index: usize| rows.iter().map(|row| row[index].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(get_width);
    for row in rows {
        let line: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("  {:width$}", escape_control_characters(cell)))
            .collect();
        print_line!("{}", line.trim_end());
    }
}

/// Prints one row of name and value for each field whose value is `Some`.
pub fn print_fields<const N: usize>(fields: [(&str, Option<String>); N]) {
    print_table(
        &fields
            .into_iter()
            .filter_map(|(name, value)| Some([name.into(), value?]))
            .collect::<Vec<_>>(),
    );
}

/// Prints `title` and `rows`, or nothing if `rows` is empty.
pub fn print_section<const N: usize>(title: &str, rows: impl IntoIterator<Item = [String; N]>) {
    let rows: Vec<_> = rows.into_iter().collect();
    if !rows.is_empty() {
        print_line!("\n{title}");
        print_table(&rows);
    }
}
