//! One step of a bulk read: starts the job, polls it, downloads its file, or joins child lines to
//! their parents.

use serde_json::Value;
use sluis_core::{
    contract::source::Bulk,
    http::paging::compute_page_hash,
    sources::{BulkCursor, BulkJobStatus, ListedPage},
    value::pool::Pool,
};
use sluis_store::sources::{bulk::BulkLine, format::RunPosition};

use super::runs::{RunContext, StepResult, create_new_record, decode_cursor, get_via_and_salt};
use crate::{
    client::{
        ReadCause,
        metered_reader::{ReadError, ReadRequest},
    },
    sales::check_reach,
};

const LINE_BATCH_SIZE: usize = 2000;
const PARENT_BATCH_SIZE: i64 = 250;

pub(super) async fn run_step(mut run_context: RunContext<'_>) -> Result<StepResult, ReadError> {
    let RunContext { context, config, source, .. } = run_context;
    let bulk = source
        .bulk
        .as_ref()
        .ok_or(ReadError::Permanent(ReadCause::MissingSection { section: "bulk" }))?;
    let mut cursor: BulkCursor = decode_cursor(run_context.run)?.unwrap_or_default();
    let create_read_request = |template| ReadRequest {
        client: config.get_client(&source.route),
        route: &bulk.route,
        pool: Pool::Backfill,
        template,
    };
    let result = match &cursor.job {
        _ if cursor.expected_count == Some(cursor.stored_count) => {
            join_children(&mut run_context, bulk, &mut cursor).await
        }
        None => {
            let reader = context.get_reader(config, Pool::Backfill);
            check_reach(
                reader,
                source,
                run_context.run.get_window(),
                context.store.get_current_time().await?,
            )
            .await?;
            let request = bulk
                .render_start_request(run_context.run.get_window())
                .map_err(ReadError::permanent)?;
            let response = context
                .metered_reader
                .send_read(create_read_request(&bulk.start), &request)
                .await?;
            cursor.job = Some(
                bulk.start
                    .extract_object(&response)
                    .ok_or(ReadError::Transient(ReadCause::MissingJob))?
                    .clone(),
            );
            Err(ReadError::RetryAfter(bulk.poll_interval, ReadCause::JobPending))
        }
        Some(job) => {
            let request = bulk.render_poll_request(job).map_err(ReadError::permanent)?;
            match bulk.parse_job_status(
                &context
                    .metered_reader
                    .send_read(create_read_request(&bulk.poll), &request)
                    .await?,
            ) {
                Ok(BulkJobStatus::Pending) => {
                    Err(ReadError::RetryAfter(bulk.poll_interval, ReadCause::JobPending))
                }
                Ok(BulkJobStatus::Done { line_count: 0, .. }) => Ok(StepResult::Complete),
                Ok(BulkJobStatus::Done { url, line_count }) => {
                    cursor.expected_count = Some(line_count);
                    download_file(&mut run_context, bulk, &mut cursor, &url.unwrap_or_default())
                        .await
                }
                Err(error) => {
                    cursor = BulkCursor::default();
                    Err(ReadError::permanent(error))
                }
            }
        }
    };
    run_context.run.position = RunPosition::from_cursor(&cursor);
    result
}

/// Stores the lines of the file. After an interruption it is downloaded again, and stored lines are
/// skipped.
async fn download_file(
    run_context: &mut RunContext<'_>,
    bulk: &Bulk,
    cursor: &mut BulkCursor,
    url: &str,
) -> Result<StepResult, ReadError> {
    let mut file = run_context
        .config
        .get_client(&run_context.source.route)
        .start_download(url)
        .await
        .map_err(ReadError::transient)?;
    let mut line_number = 0;
    let mut lines = Vec::new();
    loop {
        let text = file.read_line().await.map_err(ReadError::transient)?;
        if text.is_none() || lines.len() == LINE_BATCH_SIZE {
            let Some(mut transaction) = run_context.job.begin_page(run_context.run.id).await?
            else {
                return Ok(StepResult::Stopped);
            };
            transaction.insert_bulk_lines(cursor.stored_count, &lines).await?;
            cursor.stored_count += lines.drain(..).len() as u64;
            transaction.commit(&RunPosition::from_cursor(cursor)).await?;
        }
        let Some(text) = text else { break };
        line_number += 1;
        if line_number > cursor.stored_count {
            let line: Value = serde_json::from_str(&text)
                .map_err(|_| ReadError::Transient(ReadCause::InvalidLine { line_number }))?;
            lines.push(BulkLine {
                id: bulk.id.get_id(&line),
                parent: bulk.parent.get_id(&line),
                text,
            });
        }
    }
    match cursor.expected_count {
        Some(expected) if expected != cursor.stored_count => {
            Err(ReadError::Transient(ReadCause::LineCountMismatch {
                expected,
                actual: cursor.stored_count,
            }))
        }
        _ => Ok(StepResult::Continue),
    }
}

async fn join_children(
    RunContext { source, job, run, .. }: &mut RunContext<'_>,
    bulk: &Bulk,
    cursor: &mut BulkCursor,
) -> Result<StepResult, ReadError> {
    let Some(mut transaction) = job.begin_page(run.id).await? else {
        return Ok(StepResult::Stopped);
    };
    let parents_with_children =
        transaction.list_parents_with_children(cursor.last_parent, PARENT_BATCH_SIZE).await?;
    let Some((last, ..)) = parents_with_children.last() else {
        return match cursor.stored_count.abs_diff(cursor.joined_count) {
            0 => Ok(StepResult::Complete),
            orphan_count => Err(ReadError::Permanent(ReadCause::OrphanLines { orphan_count })),
        };
    };
    let parse_line = |text: &String| serde_json::from_str(text).unwrap_or_default();
    let items = parents_with_children.iter().map(|(_, parent, children)| {
        bulk.attach_children(
            parse_line(parent),
            &children.iter().map(parse_line).collect::<Vec<_>>(),
        )
    });
    let items = items.collect::<Result<Vec<_>, _>>().map_err(ReadError::permanent)?;
    let mut listed: Vec<_> = items
        .iter()
        .map(|item| source.create_page_item(item))
        .filter(|listed_item| listed_item.is_within(Some(run.get_window())))
        .collect();
    let mut seen_keys = std::collections::HashSet::new();
    listed.retain(|listed_item| seen_keys.insert(listed_item.key.clone()));
    let page = ListedPage {
        items: listed,
        item_count: items.len() as u64,
        next_cursor: None,
        hash: compute_page_hash(&items),
    };
    transaction
        .insert_page(
            &create_new_record(run, &get_via_and_salt(run, source)),
            (Some(&format!("line {}", cursor.last_parent)), 0),
            &page,
        )
        .await?;
    cursor.last_parent = *last;
    cursor.joined_count +=
        parents_with_children.iter().map(|(.., children)| 1 + children.len() as u64).sum::<u64>();
    transaction.commit(&RunPosition::from_cursor(cursor)).await?;
    Ok(StepResult::Continue)
}
