//! The `sluis` binary: commands, file import and the daemon.

mod error;
mod import;
// First, so that the other modules can use its macro.
#[macro_use]
mod output;

mod arguments;
mod cli;
mod commands;
mod daemon;
mod database;
mod session;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use sluis_config::{LoadedConfig, SecretsMode};
use sluis_store::queue::operations::RegistrationMode;

use crate::{
    cli::{Cli, Command},
    commands::{
        adopt, backfill, check, decide, demo, doctor, dry_run, enqueue, explain, generate, health,
        hold, init, manual, profile, reconcile, retention, review, sales, sandbox, status, token,
    },
    daemon::{Daemon, logging, signals},
    database::Ledger,
    error::CliResult,
};

#[tokio::main]
async fn main() -> ExitCode {
    match run_command(Cli::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => error.report(),
    }
}

async fn run_command(Cli { config: file, command }: Cli) -> CliResult {
    let load_config = || LoadedConfig::load(&file, SecretsMode::Unused);
    match command {
        Command::Init => init::run(&file),
        Command::Check => check::run(&LoadedConfig::load(&file, SecretsMode::Required)?),
        Command::DryRun(arguments) => dry_run::run(&load_config()?, arguments),
        Command::Profile { name } => profile::run(name.as_deref()),
        Command::Read { name, payload } => {
            manual::run_read(&LoadedConfig::load(&file, SecretsMode::Required)?, &name, &payload)
                .await
        }
        Command::Authorize { endpoint } => {
            manual::run_authorize(&LoadedConfig::load(&file, SecretsMode::Required)?, &endpoint)
                .await
        }
        Command::Migrate => {
            let config = load_config()?;
            Ledger::prepare(&config, RegistrationMode::Upsert).await?;
            print_line!(
                "The ledger is up to date, with {} operation(s) registered.",
                config.engine.operations.len()
            );
            Ok(())
        }
        Command::Run => {
            let receivers = signals::install_handlers()?;
            let config = LoadedConfig::load(&file, SecretsMode::Required)?;
            logging::init_logging(config.log);
            let (daemon, listener) = Daemon::prepare(&file, config).await?;
            daemon.run(listener, receivers).await
        }
        Command::Enqueue(arguments) => enqueue::run(&load_config()?, arguments).await,
        Command::Sales(command) => sales::run(&file, command).await,
        Command::Backfill(arguments) => backfill::run(&load_config()?, arguments).await,
        Command::Replay { source } => {
            backfill::run_replay(&load_config()?, source.as_deref()).await
        }
        Command::Status { json, check } => status::run(&load_config()?, json, check).await,
        Command::Explain { action, json } => explain::run(&load_config()?, &action, json).await,
        Command::Pause { scope, why: reason } => {
            hold::run_pause(&load_config()?, scope, &reason).await
        }
        Command::Resume { scope } => hold::run_resume(&load_config()?, scope).await,
        Command::Retry(arguments) => decide::run_retry(&load_config()?, arguments).await,
        Command::Review(arguments) => review::run(&load_config()?, arguments).await,
        Command::Resolve(arguments) => decide::run_resolve(&load_config()?, *arguments).await,
        Command::Reconcile(arguments) => reconcile::run(&file, arguments).await,
        Command::Adopt(arguments) => adopt::run(&load_config()?, arguments).await,
        Command::Erase { key, why: reason } => {
            retention::run_erase(&load_config()?, &key, &reason).await
        }
        Command::Export(period) => retention::run_export(&load_config()?, &period).await,
        Command::Doctor => doctor::run(&LoadedConfig::load(&file, SecretsMode::Required)?).await,
        Command::Health => health::run(&load_config()?),
        Command::Generate(target) => generate::run(target, Cli::command()),
        Command::Token(command) => token::run(&load_config()?, command).await,
        Command::Demo { exit } => demo::run(exit).await,
        Command::Sandbox(arguments) => sandbox::run(arguments).await,
    }
}
