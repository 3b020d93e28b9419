//! The kinds of requests and of work.

use crate::{http::class::Access, named_enum};

named_enum! {
    /// The next request that an action needs. Each claim makes exactly one.
    #[derive(Default)]
    pub enum Step {
        #[default]
        Write,
        LookUp,
        ReadBack,
        /// One of the reads whose results the action's templates use.
        Fetch,
        /// Tests whether an endpoint that was down has recovered.
        Probe,
        Check,
    }
}

impl Step {
    pub fn get_access(self) -> Access {
        if self == Self::Write { Access::Write } else { Access::Read }
    }
}

named_enum! {
    /// Kinds of work, in dispatch order.
    pub enum WorkKind {
        /// Evaluates the action's dependencies, without a request.
        #[serde(rename = "turn")]
        #[strum(serialize = "turn")]
        Dependencies,
        /// Reads that verify a write that may have been applied.
        #[serde(rename = "proof")]
        #[strum(serialize = "proof")]
        Verification,
        /// Writes, and the reads that precede one. Holds stop these.
        Write,
        /// Rechecks an action that already needs review.
        Recheck,
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantNames;

    use super::WorkKind;

    #[test]
    fn work_kinds_have_the_names_of_the_sql_enum() {
        assert_eq!(WorkKind::VARIANTS, ["turn", "proof", "write", "recheck"]);
        for name in WorkKind::VARIANTS {
            assert_eq!(serde_json::to_value(name.parse::<WorkKind>().unwrap()).unwrap(), *name);
        }
    }
}
