//! Classifies the response to a batch for each of its members.

use serde_json::Value;

use super::{ClassifiedResponse, record::ResponseRecord};
use crate::{
    contract::{Operation, batch::Batch},
    http::{
        class::{Access, ResponseClass, get_response_class},
        response::HttpResponse,
    },
};

/// The outcome of a batch request for one member.
pub enum ItemResult<'a> {
    Classified(Box<ClassifiedResponse<'a>>),
    /// No item was applied, possibly because of another member, so this one is retried
    /// individually.
    RetryUnbatched,
}

impl Batch {
    pub(crate) fn find_results<'a>(
        &self,
        batch_response: &'a HttpResponse,
    ) -> Option<&'a Vec<Value>> {
        self.results
            .as_ref()?
            .find_first(batch_response.parse_json()?)?
            .as_array()
            .filter(|results| !results.is_empty())
    }

    /// Classifies the batch response for one member. After an error each member's outcome is
    /// unknown, unless the response identifies the failed items.
    pub fn classify_item<'a>(
        &self,
        operation: &Operation,
        batch_classified: &ClassifiedResponse<'a>,
        result: Option<&'a HttpResponse>,
        size: usize,
    ) -> ItemResult<'a> {
        let mut item_classified = batch_classified.clone();
        // A response with results shows that the provider processed the batch, whatever its status.
        let had_effect =
            batch_classified.response.and_then(|response| self.find_results(response)).is_some()
                && (batch_classified.class == ResponseClass::Success || !self.all_or_nothing);
        let is_retryable = matches!(
            batch_classified.class,
            ResponseClass::Throttled
                | ResponseClass::Transient
                | ResponseClass::Unauthorized
                | ResponseClass::QuotaExhausted
        );
        let is_rejected = |result| {
            get_response_class(&self.rules, Access::Write, result).0 == ResponseClass::Invalid
        };
        match (batch_classified.class, result) {
            // An item that fails in such a response probably fails for the same reason as the
            // batch.
            _ if is_retryable && (!had_effect || result.is_some_and(is_rejected)) => {}
            (ResponseClass::Invalid | ResponseClass::Stale, _)
                if self.all_or_nothing && size > 1 =>
            {
                return ItemResult::RetryUnbatched;
            }
            (ResponseClass::Invalid | ResponseClass::Stale, _) if size == 1 && !had_effect => {}
            (_, Some(result)) if had_effect => {
                let (class, rule) = get_response_class(&self.rules, Access::Write, result);
                let record = ResponseRecord::new(result, class, &operation.endpoint.credentials);
                item_classified.record = batch_classified
                    .response
                    .map(|response| ResponseRecord { status: response.status, ..record });
                item_classified.class = class;
                item_classified.response = Some(result);
                item_classified.comment = rule.and_then(|rule| rule.advice.clone());
            }
            _ => {
                item_classified.class = ResponseClass::Unknown;
                item_classified
                    .comment
                    .get_or_insert_with(|| "the response has no result for this item".into());
            }
        }
        ItemResult::Classified(item_classified.into())
    }
}
