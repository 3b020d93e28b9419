//! Escaping and formatting of stored text for display.

use std::borrow::Cow;

/// Replaces line breaks and tabs with spaces and escapes other control characters, so that `text`
/// is safe to print to a terminal.
pub fn escape_control_characters(text: &str) -> String {
    let escape_character = |character: char| match character {
        '\n' | '\r' | '\t' => " ".into(),
        character if character.is_control() => character.escape_default().to_string(),
        character => character.to_string(),
    };
    text.chars().map(escape_character).collect()
}

/// Quotes `text`, if necessary, as one argument of a shell command.
pub fn quote_shell_argument(text: &str) -> Cow<'_, str> {
    let is_plain =
        |character: char| character.is_ascii_alphanumeric() || "-_.:/@".contains(character);
    match text.chars().all(is_plain) {
        true => text.into(),
        false => format!("'{}'", escape_control_characters(text).replace('\'', r"'\''")).into(),
    }
}

/// Truncates `text` to `max_chars` characters, and appends an ellipsis if it was longer.
pub fn truncate_text(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// Formats `payment_not_confirmed` as "Payment not confirmed".
pub fn humanize(name: &str) -> String {
    if name == "vat" { "VAT".into() } else { capitalize(&name.replace('_', " ")) }
}

pub fn capitalize(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}
