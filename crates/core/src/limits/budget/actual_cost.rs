//! The cost of a request, once its response is known.

use crate::{
    classify::{ClassifiedResponse, quota::QuotaSample},
    contract::budget::{Cost, Unit},
    http::class::ResponseClass,
};

impl Cost {
    /// Returns the actual cost in `unit`. The remainder of the reservation is refunded.
    pub(super) fn get_actual_units(
        self,
        unit: Unit,
        classified: &ClassifiedResponse,
        sample: &QuotaSample,
    ) -> u64 {
        let had_no_effect = !matches!(
            classified.class,
            ResponseClass::Success | ResponseClass::Unknown | ResponseClass::Contended
        );
        let is_error = |status| status >= 400 && status != 429;
        match (unit, classified.response) {
            (Unit::Points, _) if sample.actual_cost.is_some() => {
                sample.actual_cost.unwrap_or_default()
            }
            (Unit::Points, _)
                if classified.class == ResponseClass::Throttled && sample.remaining.is_some() =>
            {
                0
            }
            (Unit::Records | Unit::Amount, _) if had_no_effect => 0,
            (Unit::Errors, Some(response)) => is_error(response.status).into(),
            (Unit::Errors, None) => (!had_no_effect).into(),
            _ => self.get_units(unit),
        }
    }
}
