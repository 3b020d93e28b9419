//! `sluis enqueue`.

use std::{
    collections::BTreeMap,
    fmt::Display,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use clap::Args;
use sluis_core::value::{pool::Pool, time::Timestamp};
use sluis_core::{action::offer::Offer, contract::flow::Flow, sources::FlowPlan};
use sluis_engine::sources::bisection::{Bisection, SubmitResult};
use sluis_store::{
    intake::{Intake, IntakeOutcome, Receipt},
    queue::operations::RegistrationMode,
};

use crate::{
    arguments::{parse_choice, parse_timestamp},
    database::Ledger,
    error::{CliError, CliResult},
    import::{CsvOptions, ImportError, OfferReader},
    output::{escape_control_characters, format_counts, quote_shell_argument},
    session::CliSession,
};
use sluis_config::LoadedConfig;

const MAX_BATCH_OFFERS: usize = 2000;
const MAX_BATCH_BYTES: usize = 4 << 20;
const MAX_DISPLAYED_CONFLICTS: u64 = 20;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// Fields in the file take precedence over these options.
#[derive(Args)]
pub struct EnqueueArgs {
    /// ENDPOINT:NAME, or a flow, which receives each payload as a record
    pub operation: String,
    /// Lines of {"business_key", "payload", "event_id"?, "source_version"?}, or CSV; - for standard input
    #[arg(long)]
    pub file: PathBuf,
    /// live or backfill
    #[arg(long, value_parser = parse_choice::<Pool>)]
    pub pool: Option<Pool>,
    /// From -100 to 100; higher is sent first
    #[arg(long, allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(-100..=100))]
    pub priority: Option<i32>,
    /// The earliest time to send, such as 2027-01-05T09:00:00+01:00
    #[arg(long, value_parser = parse_timestamp)]
    pub not_before: Option<Timestamp>,
    /// The owner to assign if an action needs review
    #[arg(long)]
    pub owner: Option<String>,
    /// The reason for these actions, stored in the audit trail
    #[arg(long)]
    pub reason: Option<String>,
    /// Report and skip invalid lines, instead of rejecting the whole file
    #[arg(long)]
    pub skip_bad: bool,
    #[command(flatten)]
    pub csv_options: CsvOptions,
}

struct Import {
    /// `Some` if the lines are records for a flow, `None` if they are offers.
    flow: Option<Arc<Flow>>,
    arguments: EnqueueArgs,
    offers: OfferReader,
    intake: Intake,
    counts: BTreeMap<IntakeOutcome, u64>,
    conflicts: String,
    bad_line_count: u64,
    skipped_count: u64,
}

/// A line number and the plan that the line maps to. A line is inserted atomically.
type PlannedLine = (usize, FlowPlan);

pub async fn run(config: &LoadedConfig, arguments: EnqueueArgs) -> CliResult {
    let flow = match config.engine.is_flow_name(&arguments.operation) {
        true => config.engine.get_flow(&arguments.operation).cloned().map(Some),
        false => config.engine.get_operation(&arguments.operation).map(|_| None),
    }
    .map_err(CliError::usage)?;
    let offers =
        OfferReader::open(&arguments.file, &arguments.operation, arguments.csv_options.clone())?;
    let session = CliSession::for_system_user(
        Ledger::prepare(config, RegistrationMode::InsertOnly).await?,
        config,
    );
    let name = arguments
        .file
        .file_name()
        .filter(|name| *name != "-")
        .unwrap_or("on standard input".as_ref());
    let intake = session.as_admin().begin_intake(&format!("file {}", name.display())).await?;
    let counts = BTreeMap::from([(IntakeOutcome::Created, 0)]);
    let mut import = Import {
        flow,
        arguments,
        offers,
        intake,
        counts,
        conflicts: String::new(),
        bad_line_count: 0,
        skipped_count: 0,
    };

    let mut reported_at = Instant::now();
    while let lines = import.read_batch()?
        && let Some((last_line_number, _)) = lines.last()
    {
        import.submit_lines(&lines).await?;
        if reported_at.elapsed() > PROGRESS_INTERVAL {
            eprintln!("{}: at line {last_line_number}", import.offers.name);
            reported_at = Instant::now();
        }
    }
    import.commit_and_report().await
}

impl Import {
    /// Reads and maps the next batch of lines. Returns an empty batch only at the end of the file.
    fn read_batch(&mut self) -> CliResult<Vec<PlannedLine>> {
        let mut batch = Vec::new();
        let mut offer_count = 0;
        let mut byte_count = 0;
        while offer_count < MAX_BATCH_OFFERS
            && byte_count < MAX_BATCH_BYTES
            && let Some((line_number, offer)) = self.offers.read_row()?
        {
            if let Some(plan) = self.plan_line(line_number, offer)? {
                offer_count += plan.offers.len().max(1);
                byte_count +=
                    plan.offers.iter().map(|offer| offer.payload.get().len()).sum::<usize>();
                batch.push((line_number, plan));
            }
        }
        Ok(batch)
    }

    /// Returns `None` if the line is invalid and `--skip-bad` is set.
    fn plan_line(
        &mut self,
        line_number: usize,
        offer: Result<Offer, ImportError>,
    ) -> CliResult<Option<FlowPlan>> {
        let offer = match offer {
            Ok(offer) => self.with_options(offer),
            Err(error) => return self.handle_bad_line(line_number, &error).map(|()| None),
        };
        let Some(flow) = &self.flow else {
            return Ok(Some(FlowPlan { offers: vec![offer], ..FlowPlan::default() }));
        };
        match flow.plan_submitted_record(&offer) {
            Ok(plan) => Ok(Some(plan)),
            Err(error) => self.handle_bad_line(line_number, &error).map(|()| None),
        }
    }

    fn with_options(&self, offer: Offer) -> Offer {
        let EnqueueArgs { pool, priority, not_before, owner, reason, .. } = &self.arguments;
        Offer {
            pool: offer.pool.or(*pool),
            priority: offer.priority.or(*priority),
            not_before: offer.not_before.or(*not_before),
            owner: offer.owner.or_else(|| owner.clone()),
            reason: offer.reason.or_else(|| reason.clone()),
            ..offer
        }
    }

    /// Submits the offers of `lines`. If intake rejects a range, bisects it to find the invalid lines.
    async fn submit_lines(&mut self, lines: &[PlannedLine]) -> CliResult {
        let mut bisection = Bisection::new(lines.len());
        while let Some(result) =
            bisection.submit_next(&mut self.intake, lines, |(_, plan)| &plan.offers).await?
        {
            match result {
                SubmitResult::Accepted { range, receipts } => {
                    self.finish_lines(&lines[range], receipts).await?
                }
                SubmitResult::Rejected { index, reason } => {
                    self.handle_bad_line(lines[index].0, &reason)?
                }
            }
        }
        Ok(())
    }

    /// Counts the outcomes of `lines`, whose offers intake accepted, and inserts their notices.
    async fn finish_lines(&mut self, lines: &[PlannedLine], receipts: Vec<Receipt>) -> CliResult {
        let mut receipts = receipts.into_iter();
        let mut notices = Vec::new();
        for (line_number, plan) in lines {
            for (offer, receipt) in plan.offers.iter().zip(&mut receipts) {
                self.count_outcome(receipt.outcome, *line_number, offer);
            }
            self.skipped_count += u64::from(plan.skip_reason.is_some());
            notices.extend_from_slice(&plan.notices);
        }
        Ok(self.intake.insert_notices(&notices).await?)
    }

    fn count_outcome(&mut self, outcome: IntakeOutcome, line_number: usize, offer: &Offer) {
        let count = self.counts.entry(outcome).or_default();
        *count += 1;
        if outcome == IntakeOutcome::Conflict && *count <= MAX_DISPLAYED_CONFLICTS {
            let key = quote_shell_argument(offer.business_key.as_deref().unwrap_or_default());
            self.conflicts += &format!("\n  line {line_number}: sluis explain {key}");
        }
    }

    fn handle_bad_line(&mut self, line_number: usize, error: &impl Display) -> CliResult {
        if !self.arguments.skip_bad {
            return Err(self.offers.to_line_error(line_number, error));
        }
        eprintln!(
            "{}, line {line_number}: {}. Skipped.",
            self.offers.name,
            escape_control_characters(&error.to_string())
        );
        self.bad_line_count += 1;
        Ok(())
    }

    async fn commit_and_report(self) -> CliResult {
        self.intake.commit().await?;
        let skipped_text = (self.skipped_count > 0)
            .then(|| format!(", {} skipped by the flow", self.skipped_count));
        print_line!("{}{}", format_counts(&self.counts), skipped_text.unwrap_or_default());
        let mut warnings = Vec::new();
        warnings.extend(
            (self.bad_line_count > 0)
                .then(|| format!("{} bad line(s) were skipped", self.bad_line_count)),
        );
        warnings.extend((!self.conflicts.is_empty()).then(|| {
            format!(
                "some lines differ from actions that exist, and are kept as conflicts{}",
                self.conflicts
            )
        }));
        match warnings.is_empty() {
            true => Ok(()),
            false => Err(CliError::failed(format!(
                "the other lines were enqueued, but {}",
                warnings.join(", and ")
            ))),
        }
    }
}
