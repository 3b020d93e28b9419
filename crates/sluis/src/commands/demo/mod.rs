//! `sluis demo`: runs the `[sales]` example on the real daemon, with a temporary database and mock
//! providers with injected faults.

mod providers;
mod scenario;

use std::{fs, path::Path, time::Duration};

use sluis_core::{review::roles::DECIDER_ROLES, value::text::quote_shell_argument};
use tokio::time::timeout;

use self::{
    providers::MockProviders,
    scenario::{LOST_RESPONSE_ORDER, run_scenario},
};
use crate::{
    daemon::{Daemon, signals},
    error::{CliError, CliResult},
};
use sluis_config::{LoadedConfig, SecretsMode};

const SCENARIO_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn run(exit: bool) -> CliResult {
    let signals = signals::install_handlers()?;
    let providers = MockProviders::start().await?;
    let directory = tempfile::Builder::new().prefix("sluis-demo-").tempdir()?;
    let file = directory.path().join("sluis.toml");
    fs::write(directory.path().join("secret"), uuid::Uuid::new_v4().to_string())?;
    fs::write(&file, providers.build_config())?;

    print_line!(
        "Starting a private PostgreSQL, the daemon, and mocks of Shopify, Stripe and Moneybird."
    );
    // Ignore environment overrides, which could point the demo at a real ledger or provider.
    let (daemon, listener) = Daemon::prepare(
        &file,
        LoadedConfig::load_without_environment(&file, SecretsMode::Required)?,
    )
    .await?;
    let scenario = async {
        let scenario_result = timeout(SCENARIO_TIMEOUT, run_scenario(&daemon, &providers)).await;
        scenario_result.unwrap_or_else(|_| {
            Err(CliError::failed("timed out waiting for the orders to be processed"))
        })?;
        if exit { Ok(()) } else { print_instructions(&daemon, &providers, &file).await }
    };

    let run = daemon.run(listener, signals);
    tokio::pin!(run);
    let scenario_result: CliResult = tokio::select! {
        scenario_result = scenario => scenario_result,
        daemon_result = &mut run => return daemon_result.and(Err(build_interrupted_error())),
    };
    if daemon.runtime.shutdown.is_cancelled() && scenario_result.is_err() {
        return run.await.and(Err(build_interrupted_error()));
    }
    if exit || scenario_result.is_err() {
        daemon.runtime.shutdown.cancel();
    }
    run.await.and(scenario_result)
}

fn build_interrupted_error() -> CliError {
    CliError::failed("the demo was stopped before it finished")
}

async fn print_instructions(daemon: &Daemon, providers: &MockProviders, file: &Path) -> CliResult {
    let store = &daemon.ledger.store;
    store.create_token("demo", &DECIDER_ROLES).await?;
    let link = store
        .create_session("demo", true, Duration::from_secs(12 * 3600))
        .await?
        .unwrap_or_default();
    let [program, file] = [&std::env::current_exe()?, file]
        .map(|path| quote_shell_argument(&path.to_string_lossy()).into_owned());
    print_line!(
        "
Everything stays up until Ctrl-C. This link signs you in to the console:

  http://{}{}

Or, in another terminal:

  {program} --config {file} review
  {program} --config {file} explain {LOST_RESPONSE_ORDER}
  curl {}/_sandbox/objects",
        daemon.address,
        sluis_server::build_sign_in_path(&link),
        providers.books.get_url()
    );
    Ok(())
}
