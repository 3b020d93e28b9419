//! Fetches and stores one page of a sweep or backfill.

use sluis_core::{
    sources::ListingCursor,
    value::{pool::Pool, time::Window},
};
use sluis_store::sources::{format::RunPosition, runs::RunKind};

use super::runs::{RunContext, StepResult, create_new_record, decode_cursor, get_via_and_salt};
use crate::{
    client::{
        ReadCause,
        metered_reader::{ReadError, ReadRequest},
    },
    sales::check_reach,
};

pub(super) async fn run_step(
    RunContext { context, config, source, job, run }: RunContext<'_>,
) -> Result<StepResult, ReadError> {
    let listing = source
        .listing
        .as_ref()
        .ok_or(ReadError::Permanent(ReadCause::MissingSection { section: "listing" }))?;
    let mut cursor =
        decode_cursor(run)?.unwrap_or_else(|| ListingCursor::from_windows(&[run.get_window()]));
    if std::mem::take(&mut run.is_claimed) {
        cursor.rewind_page();
    }
    if cursor.get_current_window().is_none() {
        return Ok(StepResult::Complete);
    }
    let is_sweep = run.kind == RunKind::Sweep;
    // The window of a paused backfill may now start before the listing's `reach`.
    if !is_sweep {
        let reader = context.get_reader(config, Pool::Backfill);
        check_reach(
            reader,
            source,
            cursor.get_remaining_window().unwrap_or_default(),
            context.store.get_current_time().await?,
        )
        .await?;
    }
    let request = listing.render_request(&cursor, is_sweep).map_err(ReadError::permanent)?;
    let read_request = ReadRequest {
        client: config.get_client(&source.route),
        route: &listing.route,
        pool: Pool::Backfill,
        template: &listing.request,
    };
    let response = match context.metered_reader.send_read(read_request, &request).await {
        // The provider's cursor may have expired, so the window is restarted.
        Err(ReadError::Permanent(error) | ReadError::NotFound(error))
            if cursor.get_page_cursor().is_some() && cursor.restart_window() =>
        {
            run.position = RunPosition::from_cursor(&cursor);
            return Err(ReadError::Transient(error));
        }
        other => other?,
    };
    // A sweep filters by modification time, not by the item's `time`, so its items are not filtered
    // by window.
    let filter_window: Option<Window> = cursor.get_current_window().filter(|_| !is_sweep);
    let page = listing
        .parse_page(source, &cursor, (&request, &response), filter_window)
        .map_err(ReadError::transient)?;

    let Some(mut transaction) = job.begin_page(run.id).await? else {
        return Ok(StepResult::Stopped);
    };
    let new_key_count = transaction
        .insert_page(
            &create_new_record(run, &get_via_and_salt(run, source)),
            (cursor.get_page_cursor(), cursor.window_index),
            &page,
        )
        .await?;
    let advance_result = cursor.advance_page(&page, new_key_count, listing.cap);
    if advance_result.is_err() {
        cursor.restart_window();
    }
    run.position = RunPosition::from_cursor(&cursor);
    transaction.commit(&run.position).await?;
    advance_result.map(|()| StepResult::Continue).map_err(ReadError::permanent)
}
