//! The list of commands. The doc comments here and on their arguments are the `--help` text.

use std::path::PathBuf;

use clap::{Parser, Subcommand, builder::NonEmptyStringValueParser};

use crate::{
    arguments::Period,
    commands::{
        adopt::AdoptArgs,
        backfill::BackfillArgs,
        decide::{ResolveArgs, RetryArgs},
        dry_run::DryRunArgs,
        enqueue::EnqueueArgs,
        explain::ActionSelector,
        generate::GenerateCommand,
        hold::ScopeArgs,
        reconcile::ReconcileArgs,
        review::ReviewArgs,
        sales::SalesCommand,
        sandbox::SandboxArgs,
        token::TokenCommand,
    },
};

/// Makes writes to rate-limited APIs without losing or repeating one.
#[derive(Parser)]
#[command(
    name = "sluis",
    version,
    after_help = "Exit codes: 0 success, 1 the command or check failed, 2 usage or configuration error."
)]
pub struct Cli {
    /// The configuration file
    #[arg(
        long,
        global = true,
        env = "SLUIS_CONFIG",
        default_value = "sluis.toml",
        value_name = "FILE"
    )]
    pub config: PathBuf,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a commented starter configuration
    Init,
    /// Validate the configuration, and print its errors or a summary
    Check,
    /// Print the requests for a payload without sending them
    DryRun(DryRunArgs),
    /// List the built-in profiles, or print one as TOML
    Profile { name: Option<String> },
    /// Run a named read of an endpoint, within its budgets, and print the result
    Read {
        /// ENDPOINT:NAME
        name: String,
        /// The value of `payload` in the read's templates, as JSON
        #[arg(long, default_value = "{}")]
        payload: String,
    },
    /// Grant or renew OAuth consent for an endpoint
    Authorize { endpoint: String },
    /// Create or migrate the ledger, and register the operations for SQL intake
    Migrate,
    /// Run the daemon
    Run,
    /// Enqueue actions from a JSON Lines or CSV file, atomically
    Enqueue(EnqueueArgs),
    /// Set up and preview the booking of shop orders
    #[command(subcommand)]
    Sales(SalesCommand),
    /// Import a time window of a source, or list and control backfills
    Backfill(BackfillArgs),
    /// Retry the records whose mapping failed
    Replay {
        /// Only records of this source, as ENDPOINT:NAME
        #[arg(long)]
        source: Option<String>,
    },
    /// Show what is blocked, with its age, its cause and the command that resolves it
    Status {
        #[arg(long)]
        json: bool,
        /// Exit with 1 if anything needs manual intervention
        #[arg(long)]
        check: bool,
    },
    /// Show an action's history: deliveries, attempts, waits, responses and decisions
    Explain {
        #[command(flatten)]
        action: ActionSelector,
        #[arg(long)]
        json: bool,
    },
    /// Pause writes on all replicas
    Pause {
        #[command(flatten)]
        scope: ScopeArgs,
        /// The reason, stored in the audit trail
        #[arg(long, default_value = "paused by command")]
        why: String,
    },
    /// Resume held writes within a scope, in stages
    Resume {
        #[command(flatten)]
        scope: ScopeArgs,
    },
    /// Requeue actions that are known to have had no effect, with the same idempotency key
    Retry(RetryArgs),
    /// List the open review items, or show one
    Review(ReviewArgs),
    /// Resolve one review item, or all items with the same cause
    Resolve(Box<ResolveArgs>),
    /// Compare source, ledger and target; exit with 1 unless the run closes
    Reconcile(ReconcileArgs),
    /// Accept a restored, promoted or moved database as the ledger
    Adopt(AdoptArgs),
    /// Erase the payloads and bodies of a business key or order number, but keep its ledger entries
    Erase {
        key: String,
        /// The reason, stored in the audit trail
        #[arg(long, value_parser = NonEmptyStringValueParser::new())]
        why: String,
    },
    /// Print the actions, decisions and holds of a period as JSON Lines, for an audit
    Export(Period),
    /// Check the database, the replicas, each credential, and the ids and scopes of [sales]
    Doctor,
    /// Exit with 0 if the daemon of this configuration is ready
    Health,
    /// Print shell completions or a schema
    #[command(subcommand)]
    Generate(GenerateCommand),
    /// Manage the access tokens of programs and users
    #[command(subcommand)]
    Token(TokenCommand),
    /// Run a demo that invoices 40 shop orders while faults are injected
    Demo {
        /// Exit when done, with 0 only if the provider has exactly the expected invoices
        #[arg(long)]
        exit: bool,
    },
    /// Run a mock provider
    Sandbox(SandboxArgs),
}
