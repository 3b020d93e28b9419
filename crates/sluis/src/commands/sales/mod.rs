//! `sluis sales`.

mod init;
mod preview;

use std::path::Path;

use clap::Subcommand;

use crate::error::CliResult;

#[derive(Subcommand)]
pub enum SalesCommand {
    /// Add the [sales] tables to the configuration, with ids from the accounting system
    Init(init::InitArgs),
    /// Show what would be booked for the orders of a period, and write nothing
    Preview(preview::PreviewArgs),
}

pub async fn run(file: &Path, command: SalesCommand) -> CliResult {
    match command {
        SalesCommand::Init(arguments) => init::run(file, arguments).await,
        SalesCommand::Preview(arguments) => preview::run(file, arguments).await,
    }
}
