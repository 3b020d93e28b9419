//! `sluis adopt`.

use clap::{Args, builder::NonEmptyStringValueParser};

use crate::{database::Ledger, error::CliResult, session::CliSession};
use sluis_config::LoadedConfig;

#[derive(Args)]
pub struct AdoptArgs {
    /// No commit was lost in the move, upgrade or failover, so no action is in doubt
    #[arg(long)]
    pub nothing_lost: bool,
    /// End the recovery: new actions no longer run a lookup before their write
    #[arg(long, conflicts_with = "nothing_lost")]
    pub close: bool,
    /// The reason, stored in the audit trail
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub why: String,
}

pub async fn run(
    config: &LoadedConfig,
    AdoptArgs { nothing_lost, close, why: reason }: AdoptArgs,
) -> CliResult {
    let session =
        CliSession::from_ledger(Ledger::connect_and_migrate(config).await?, config).await?;
    if close {
        session.as_admin().close_recovery(&reason).await?;
        print_line!("The recovery is closed.");
        return Ok(());
    }
    let in_doubt_count = session.as_admin().adopt_ledger(nothing_lost, &reason).await?;
    print_line!("This database is now the ledger. Writes resume in stages.");
    if !nothing_lost {
        print_line!(
            "{in_doubt_count} open action(s) are in doubt. New actions run their lookup before the write, until `sluis adopt --close`."
        );
        for operation in config
            .engine
            .operations
            .iter()
            .filter(|operation| operation.lookups.is_empty() && !operation.sets_value)
        {
            print_line!(
                "{} has no lookup: do not enqueue an action again if it may have been sent after the backup.",
                operation.name
            );
        }
    }
    Ok(())
}
