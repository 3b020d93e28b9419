//! Evaluates a check for an action.

use serde_json::Value;

use super::Action;
use crate::{
    contract::check::Check,
    template::{RenderError, Scope},
};

pub enum CheckResult {
    Passed,
    Pending(String),
    /// The source has this different version, which has not been through intake yet.
    VersionChanged(String),
    Failed(String),
}

impl Check {
    pub fn evaluate(
        &self,
        scope: &Scope,
        action: &Action,
        object: &Value,
    ) -> Result<CheckResult, RenderError> {
        let version = self
            .source
            .as_ref()
            .map(|source| source.render_version(object))
            .transpose()
            .map_err(|error| RenderError::Invalid(error.to_string()))?
            .flatten();
        match (
            version.filter(|version| Some(version) != action.source_version.as_ref()),
            &action.later_version,
        ) {
            (None, _) => {}
            (Some(version), Some((later, false))) if version == *later => {}
            (Some(version), Some((later, true))) if version == *later => {
                return Ok(CheckResult::Failed(format!(
                    "version {version} of its source has other values"
                )));
            }
            (Some(version), _) => return Ok(CheckResult::VersionChanged(version)),
        }
        let pending = self.pending.render(scope)?;
        let differences = self.expect.render(scope)?.describe_differences(object);
        let differences = differences.map(|text| {
            self.get_route().map_or(text.clone(), |route| route.endpoint.credentials.redact(&text))
        });
        Ok(match (pending.is_nonempty_match(object), differences) {
            (true, differences) => {
                CheckResult::Pending(differences.unwrap_or_else(|| "it is pending".into()))
            }
            (false, Some(differences)) => CheckResult::Failed(differences),
            (false, None) => CheckResult::Passed,
        })
    }
}
