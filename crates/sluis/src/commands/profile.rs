//! `sluis profile`.

use crate::{
    error::{CliError, CliResult},
    output,
};
use sluis_config::toml::profile::{BUILT_IN, get_built_in_text};

pub fn run(name: Option<&str>) -> CliResult {
    match name {
        Some(name) => {
            print_line!("{}", get_built_in_text(name).map_err(CliError::usage)?.trim_end())
        }
        None => output::print_table(&BUILT_IN.map(|(name, text)| {
            [name.into(), text.lines().next().unwrap_or_default().trim_start_matches("# ").into()]
        })),
    }
    Ok(())
}
