//! `sluis generate`.

use clap::Subcommand;

use crate::{error::CliResult, output};
use sluis_config::schema::build_json_schema;

#[derive(Subcommand)]
pub enum GenerateCommand {
    /// Completions for a shell
    Completions { shell: clap_complete::Shell },
    /// A JSON Schema of the configuration, for editors
    Schema,
    /// The OpenAPI document of the HTTP API
    Openapi,
}

pub fn run(target: GenerateCommand, mut root_command: clap::Command) -> CliResult {
    match target {
        GenerateCommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut root_command, "sluis", &mut script);
            print_line!("{}", String::from_utf8(script)?.trim_end());
        }
        GenerateCommand::Schema => output::print_json(&build_json_schema())?,
        GenerateCommand::Openapi => output::print_json(&sluis_server::build_openapi_document())?,
    }
    Ok(())
}
