//! `sluis init`.

use std::{fs::File, io::Write, path::Path};

use crate::error::{CliError, CliResult};

const STARTER_CONFIG: &str = include_str!("../../../../config/starter.toml");

pub fn run(file: &Path) -> CliResult {
    let name = file.display();
    File::create_new(file)
        .and_then(|mut file| file.write_all(STARTER_CONFIG.as_bytes()))
        .map_err(|error| CliError::usage(format!("cannot write {name}: {error}")))?;
    print_line!("Wrote {name}. The comment at its top says how to try it.");
    Ok(())
}
