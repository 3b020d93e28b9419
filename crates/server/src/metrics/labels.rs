//! The label sets. Each field name is a public label name.

use prometheus_client::encoding::EncodeLabelSet;

macro_rules! define_label_sets {
    ($($name:ident { $($label:ident: $value:ty),* })*) => {$(
        #[derive(PartialEq, Eq, PartialOrd, Ord, EncodeLabelSet)]
        pub struct $name {
            $(pub $label: $value),*
        }
    )*
        /// The name of each label set, with its labels.
        #[cfg(test)]
        const LABEL_SETS: &[&str] = &[$(concat!(stringify!($name), ":" $(, " ", stringify!($label))*)),*];
    };
}

define_label_sets! {
    ActionLabels { operation: String, pool: &'static str, state: &'static str }
    BudgetLabels { budget: String }
    DifferenceLabels { reconciliation: String, found: String }
    EndpointLabels { endpoint: String }
    HoldLabels { scope: String, cause: &'static str, lifting: bool }
    QueueLabels { operation: String, pool: &'static str }
    ReconciliationLabels { reconciliation: String }
    RequestLabels { endpoint: String, class: &'static str }
    ReviewLabels { owner: String, cause: String }
    SourceLabels { source: String }
    SourceChannelLabels { source: String, via: &'static str }
}

#[cfg(test)]
mod tests {
    #[test]
    fn label_names_match_snapshot() {
        insta::assert_snapshot!("label_names", super::LABEL_SETS.join("\n"));
    }
}
