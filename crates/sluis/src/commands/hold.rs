//! `sluis pause` and `sluis resume`.

use clap::Args;
use sluis_core::limits::hold::{HoldCause, HoldScope};
use sluis_core::value::pool::Pool;
use sluis_engine::status::list_readiness_checks;

use crate::{
    arguments::parse_choice,
    database::Ledger,
    error::{CliError, CliResult},
    output::{self, escape_control_characters},
    session::CliSession,
};
use sluis_config::LoadedConfig;

/// Without any of these options, the scope is all writes.
#[derive(Args)]
#[group(multiple = false)]
pub struct ScopeArgs {
    /// Only this endpoint
    #[arg(long)]
    pub endpoint: Option<String>,
    /// Only this operation, as ENDPOINT:NAME
    #[arg(long)]
    pub operation: Option<String>,
    /// Only this pool: live or backfill
    #[arg(long, value_parser = parse_choice::<Pool>)]
    pub pool: Option<Pool>,
}

pub async fn run_pause(config: &LoadedConfig, arguments: ScopeArgs, reason: &str) -> CliResult {
    let scope = resolve_scope(config, arguments)?;
    let session =
        CliSession::from_ledger(Ledger::connect_and_migrate(config).await?, config).await?;
    let already =
        if session.as_admin().pause_scope(scope.clone(), reason).await? { "" } else { "already " };
    print_line!("Writes are {already}held for {scope}. Intake and verification continue.");
    Ok(())
}

pub async fn run_resume(config: &LoadedConfig, arguments: ScopeArgs) -> CliResult {
    let scope = resolve_scope(config, arguments)?;
    let session = CliSession::open(config).await?;
    let status = session.as_admin().get_status().await?;
    if status.holds.iter().any(|hold| !hold.is_resuming() && scope.contains(&hold.scope)) {
        print_line!("Current status");
        output::print_table(&list_readiness_checks(&status));
        print_line!();
    } else {
        print_line!("There is no active hold in {scope}.");
    }
    for hold in session.as_admin().resume_matching_holds(|hold| scope.contains(&hold.scope)).await?
    {
        print_line!(
            "Resuming {} in stages ({}: {}).",
            hold.scope,
            hold.cause,
            escape_control_characters(&hold.hold_reason)
        );
    }
    for hold in
        session.as_admin().list_active_holds().await?.iter().filter(|hold| !hold.is_resuming())
    {
        let hint =
            if hold.cause == HoldCause::Restored { " Only `sluis adopt` lifts that." } else { "" };
        print_line!("Still held: {} ({}).{hint}", hold.scope, hold.cause);
    }
    Ok(())
}

fn resolve_scope(
    config: &LoadedConfig,
    ScopeArgs { endpoint, operation, pool }: ScopeArgs,
) -> CliResult<HoldScope> {
    config
        .engine
        .resolve_scope(endpoint.as_deref(), operation.as_deref(), pool)
        .map_err(CliError::usage)
}
