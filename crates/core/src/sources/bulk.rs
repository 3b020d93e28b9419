//! Bulk reads: exports that the provider prepares as a JSON Lines file.

use serde_json::{Value, json};

use super::{SourceError, listing::create_window_variables};
use crate::{
    contract::source::{Bulk, render_with},
    http::{request::Request, response::HttpResponse},
    template::{EvaluationLimits, RenderError, Scope},
    value::time::Window,
};

pub enum BulkJobStatus {
    Pending,
    Done { url: Option<String>, line_count: u64 },
}

/// The progress of a bulk read.
#[derive(Debug, Default)]
pub struct BulkCursor {
    pub job: Option<Value>,
    /// The number of lines that the provider reports, that are stored, and that are joined into
    /// records.
    pub expected_count: Option<u64>,
    pub stored_count: u64,
    pub joined_count: u64,
    /// The line number of the last parent that was joined.
    pub last_parent: i64,
}

impl BulkCursor {
    pub fn get_percent(&self) -> u8 {
        ((self.stored_count + self.joined_count) * 50 / self.expected_count.unwrap_or(0).max(1))
            .min(99) as u8
    }
}

impl Bulk {
    pub fn render_start_request(&self, window: Window) -> Result<Request, RenderError> {
        self.start.render(&Scope::new(
            &create_window_variables(window, false),
            &EvaluationLimits::default(),
        ))
    }

    pub fn render_poll_request(&self, job: &Value) -> Result<Request, RenderError> {
        render_with("job", job, |scope| self.poll.render(scope))
    }

    pub fn parse_job_status(&self, response: &HttpResponse) -> Result<BulkJobStatus, SourceError> {
        let job = self.poll.extract_object(response).ok_or(SourceError::MissingJob)?;
        let (pending, expect) = render_with("job", job, |scope| {
            Ok((self.pending.render(scope)?, self.expect.render(scope)?))
        })?;
        if pending.is_nonempty_match(job) {
            return Ok(BulkJobStatus::Pending);
        }
        if let Some(differences) = expect.describe_differences(job) {
            return Err(SourceError::JobFailed { differences });
        }
        let line_count = self.count.get_text(job).and_then(|count| count.parse().ok());
        Ok(BulkJobStatus::Done {
            url: self.url.get_text(job),
            line_count: line_count
                .ok_or_else(|| SourceError::MissingLineCount { pointer: self.count.clone() })?,
        })
    }

    pub fn attach_children(
        &self,
        mut parent: Value,
        children: &[Value],
    ) -> Result<Value, SourceError> {
        for (kind, path) in &self.children {
            let list = path.iter().try_fold(&mut parent, |node, segment| {
                Some(node.as_object_mut()?.entry(segment).or_insert(json!({})))
            });
            let matching_children =
                children.iter().filter(|child| self.kind.get_text(child).as_ref() == Some(kind));
            *list.ok_or(SourceError::LineNotObject)? = matching_children.cloned().collect();
        }
        Ok(parent)
    }
}
