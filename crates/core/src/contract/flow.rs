//! Flows, which map a record to offers and notices.

use std::sync::Arc;

use serde_json::Value;

use super::source::Source;
use crate::{
    template::{Definitions, Template},
    value::time::Timestamp,
};

pub const VARIABLES: [&str; 4] = ["record", "business_key", "source_version", "tables"];

#[derive(Debug)]
pub struct Flow {
    pub name: String,
    pub sources: Vec<Arc<Source>>,
    /// The owner of a record that cannot be mapped. Defaults to the owner of its source.
    pub owner: Option<String>,
    /// Records older than this are skipped.
    pub start: Option<Timestamp>,
    pub only_if: Option<Template>,
    pub tables: Arc<Value>,
    pub definitions: Definitions,
    pub steps: Vec<FlowStep>,
}

#[derive(Debug)]
pub struct FlowStep {
    pub name: String,
    /// A variable name and a list. The step runs once for each item, which is bound to the
    /// variable.
    pub each: Option<(String, Template)>,
    pub only_if: Option<Template>,
    pub key: Template,
    pub definitions: Definitions,
    pub output: StepOutput,
}

#[derive(Debug)]
pub enum StepOutput {
    Action(Box<ActionStep>),
    Notice(Box<NoticeStep>),
}

#[derive(Debug)]
pub struct ActionStep {
    pub operation: String,
    pub payload: Template,
    /// The indexes of predecessor steps, each with the payload field that receives its target id.
    pub after: Vec<(usize, Option<String>)>,
    pub withdraw_if: Option<Template>,
    pub not_before: Option<Template>,
    pub exists_as: Option<Template>,
}

#[derive(Debug)]
pub struct NoticeStep {
    pub text: Template,
    pub owner: String,
    pub link: Option<Template>,
    pub target_id: Option<Template>,
}
