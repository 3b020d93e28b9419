//! Submits a batch to intake, and isolates the items that it rejects.

use std::ops::Range;

use sluis_core::action::offer::Offer;
use sluis_store::{
    Result,
    intake::{Intake, IntakeError, Receipt},
};

/// The ranges of a batch that have yet to be submitted. The last is submitted first.
pub struct Bisection(Vec<Range<usize>>);

pub enum SubmitResult {
    /// The items in `range` were accepted. There is one receipt for each of their offers.
    Accepted { range: Range<usize>, receipts: Vec<Receipt> },
    /// The item at `index` was rejected, so none of its offers is stored.
    Rejected { index: usize, reason: String },
}

impl Bisection {
    pub fn new(item_count: usize) -> Self {
        Self(Vec::from_iter((item_count > 0).then_some(0..item_count)))
    }

    /// Submits the next range of `items`, and halves it while intake rejects it. Results are in
    /// the order of `items`. Returns `None` once each item has a result.
    pub async fn submit_next<Item>(
        &mut self,
        intake: &mut Intake,
        items: &[Item],
        get_offers: fn(&Item) -> &[Offer],
    ) -> Result<Option<SubmitResult>> {
        while let Some(range) = self.0.pop() {
            let offers: Vec<_> = items[range.clone()].iter().flat_map(get_offers).collect();
            let result = if offers.is_empty() {
                Ok(Vec::new())
            } else {
                intake.try_submit_offers(&offers).await
            };
            match result {
                Ok(receipts) => return Ok(Some(SubmitResult::Accepted { range, receipts })),
                Err(IntakeError::Rejected { reason, .. }) if range.len() == 1 => {
                    return Ok(Some(SubmitResult::Rejected { index: range.start, reason }));
                }
                Err(IntakeError::Rejected { .. }) => self.split_range(range),
                Err(IntakeError::Store(error)) => return Err(error),
            }
        }
        Ok(None)
    }

    fn split_range(&mut self, Range { start, end }: Range<usize>) {
        let middle = start.midpoint(end);
        self.0.extend([middle..end, start..middle]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splitting_visits_each_item_once_in_order() {
        for item_count in 0..20 {
            let mut bisection = Bisection::new(item_count);
            let mut indexes = Vec::new();
            while let Some(range) = bisection.0.pop() {
                match range.len() {
                    1 => indexes.push(range.start),
                    _ => bisection.split_range(range),
                }
            }
            assert_eq!(indexes, Vec::from_iter(0..item_count));
        }
    }
}
