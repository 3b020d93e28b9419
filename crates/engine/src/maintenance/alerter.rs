//! Posts an alert to a chat webhook when a hold is placed, or when review items are opened or
//! become overdue.

use std::time::Duration;

use serde_json::json;
use sluis_core::{
    http::credentials::ExposeSecret,
    review::format_cause_title,
    value::text::{escape_control_characters, truncate_text},
};
use sluis_store::reports::alerts::PendingAlerts;

use crate::{
    client::post_json,
    runtime::{
        context::TaskContext,
        supervisor::{BackgroundTask, NextRun, TaskError},
    },
};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LINES: usize = 40;

/// Posts the pending alerts. A failed message is sent again, so delivery is at least once.
#[derive(Default)]
pub struct Alerter;

impl BackgroundTask for Alerter {
    const NAME: &str = "alerter";
    const AFFECTS_READINESS: bool = false;

    async fn run_once(&mut self, context: &TaskContext) -> Result<NextRun, TaskError> {
        let config = context.runtime.get_active_config().config.clone();
        let Some(alerts) = &config.alerts else {
            return Ok(NextRun::Poll);
        };
        let next_run = NextRun::After(alerts.interval);
        let Some(mut session) = context.store.try_lock_session("alerts", 0).await? else {
            return Ok(next_run);
        };
        let pending = context.store.get_pending_alerts().await?;
        let mut lines = format_lines(&pending);
        if !lines.is_empty() {
            lines.extend(config.public_url.iter().map(|url| format!("{url}console")));
            let message = json!({"text": lines.join("\n"), "mrkdwn": false});
            if let Err(error) =
                post_json(alerts.webhook_url.expose_secret(), &message, TIMEOUT).await
            {
                tracing::warn!(
                    problem = error.to_string(),
                    "an alert was not delivered, and will be sent again"
                );
                return Ok(next_run);
            }
        }
        session.mark_alerted(pending.until).await?;
        Ok(next_run)
    }
}

fn format_lines(PendingAlerts { holds, groups, .. }: &PendingAlerts) -> Vec<String> {
    let hold_lines = holds.iter().map(|hold| {
        format!(
            "sluis holds {} ({}): {}",
            hold.scope,
            hold.cause,
            truncate_text(&hold.hold_reason, 300)
        )
    });
    let review_lines = groups.iter().map(|group| {
        let counts = [(group.new_count, "new"), (group.overdue_count, "past their deadline")];
        let counts: Vec<_> = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, label)| format!("{count} {label}"))
            .collect();
        format!("For {}: {}, {}", group.owner, format_cause_title(&group.cause), counts.join(", "))
    });
    // Slack interprets `&`, `<` and `>` as markup for links and mentions.
    let escape = |line: String| {
        escape_control_characters(&line)
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
    };
    let mut lines: Vec<_> = hold_lines.chain(review_lines).map(escape).collect();
    if lines.len() > MAX_LINES {
        let omitted_count = lines.drain(MAX_LINES..).count();
        lines.push(format!("… and {omitted_count} more"));
    }
    lines
}
