//! Registers metrics whose values are fixed for one scrape.

use std::{collections::BTreeMap, fmt};

use prometheus_client::{
    encoding::{EncodeLabelSet, EncodeMetric, MetricEncoder, NoLabelSet},
    metrics::{MetricType, TypedMetric, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};
use sluis_core::limits::endpoint_state::Histogram;

/// One metric for each label set.
pub struct ConstFamily<L, M>(pub Vec<(L, M)>);

/// A histogram whose bucket bounds are zero and powers of two.
#[derive(Debug)]
pub struct ConstHistogram {
    pub histogram: Histogram,
    /// The number of stored units per exported unit.
    pub scale: u32,
    /// The largest finite bucket bound, in stored units.
    pub max_bound: u64,
}

pub fn register_gauge(registry: &mut Registry, name: &str, help: &str, value: impl TryInto<i64>) {
    registry.register(name, help, ConstGauge::new(value.try_into().unwrap_or(0)));
}

/// Sums the values of `rows` that have equal labels.
pub fn register_gauges<L: EncodeLabelSet + Ord + Send + Sync + 'static>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    rows: impl IntoIterator<Item = (L, impl TryInto<i64>)>,
) {
    let mut sums = BTreeMap::<L, i64>::new();
    for (labels, value) in rows {
        *sums.entry(labels).or_default() += value.try_into().unwrap_or(0);
    }
    let gauges = sums.into_iter().map(|(labels, sum)| (labels, ConstGauge::new(sum)));
    registry.register(name, help, ConstFamily(gauges.collect()));
}

pub fn register_counters<L: EncodeLabelSet + Send + Sync + 'static>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    rows: impl Iterator<Item = (L, u64)>,
) {
    let counters = rows.map(|(labels, count)| (labels, ConstCounter::new(count)));
    registry.register(name, help, ConstFamily(counters.collect()));
}

impl<L, M> fmt::Debug for ConstFamily<L, M> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ConstFamily").finish_non_exhaustive()
    }
}

impl<L: EncodeLabelSet, M: EncodeMetric + TypedMetric> EncodeMetric for ConstFamily<L, M> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        self.0.iter().try_for_each(|(labels, metric)| metric.encode(encoder.encode_family(labels)?))
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }
}

impl TypedMetric for ConstHistogram {
    const TYPE: MetricType = MetricType::Histogram;
}

impl EncodeMetric for ConstHistogram {
    #[expect(clippy::float_arithmetic, reason = "Prometheus takes seconds as floats")]
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let Histogram { sum, counts } = &self.histogram;
        let apply_scale = |value: u64| value as f64 / f64::from(self.scale);
        let bounds = [0].into_iter().chain((0..=self.max_bound.ilog2()).map(|power| 1 << power));
        let overflow_count = counts.range(self.max_bound + 1..).map(|(_, count)| count).sum();
        let buckets: Vec<(f64, u64)> = bounds
            .map(|bound| (apply_scale(bound), counts.get(&bound).copied().unwrap_or(0)))
            .chain([(f64::INFINITY, overflow_count)])
            .collect();
        let count = counts.values().sum();
        encoder.encode_histogram::<NoLabelSet>(apply_scale(*sum), count, &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::{encode_registry, labels::SourceLabels};

    #[test]
    fn gauges_with_equal_labels_are_summed_and_escaped_once() {
        let mut registry = Registry::default();
        let rows = [2, 3].map(|count: u64| (SourceLabels { source: "a\"b".into() }, count));
        register_gauges(&mut registry, "records", "Records", rows);
        assert!(encode_registry(&registry).contains("records{source=\"a\\\"b\"} 5\n"));
    }

    #[test]
    fn histogram_is_scaled_and_counts_overflow_in_infinite_bucket() {
        let mut registry = Registry::default();
        let histogram = Histogram { sum: 11, counts: [(1, 3), (8, 1)].into() };
        registry.register("delay", "Delay", ConstHistogram { histogram, scale: 2, max_bound: 2 });
        let text = encode_registry(&registry);
        for line in ["delay_sum 5.5\n", "{le=\"0.5\"} 3\n", "{le=\"1.0\"} 3\n", "{le=\"+Inf\"} 4\n"]
        {
            assert!(text.contains(line), "{line} is not in {text}");
        }
    }
}
