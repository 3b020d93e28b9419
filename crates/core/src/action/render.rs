//! Applies an operation's templates to an action.

use std::{collections::BTreeMap, sync::LazyLock};

use bigdecimal::{RoundingMode, ToPrimitive};
use serde_json::{Map, Value};

use super::checkpoint::ActionState;
use crate::{
    action::Action,
    contract::{NamedRead, Operation, check::Check, lookup::Lookup},
    http::request::{Request, RequestTemplate},
    template::{EvaluationLimits, RenderError, Scope, TemplateDependencies, fail_invalid},
    value::money::Money,
};

/// An action, with the template inputs that are not part of its payload.
#[derive(Clone, Copy)]
pub struct RenderContext<'a> {
    pub action: &'a Action,
    pub target_id: Option<&'a str>,
    pub reads: &'a Map<String, Value>,
    pub predecessor_ids: &'a BTreeMap<String, String>,
    pub omitted_fields: &'a [String],
    /// The number of times that the write was rendered again from new data.
    pub rerender_count: u32,
}

/// An action's rendered write request.
pub struct RenderedWrite {
    pub request: Request,
    pub lookup_hash: Option<String>,
}

impl<'a> RenderContext<'a> {
    pub fn new(action: &'a Action, action_state: &'a ActionState) -> Self {
        Self {
            action,
            target_id: action_state.get_target_id(),
            reads: &action_state.checkpoint.inputs.reads,
            predecessor_ids: &action_state.checkpoint.inputs.predecessor_ids,
            omitted_fields: &action_state.checkpoint.inputs.omitted_fields,
            rerender_count: action_state.checkpoint.inputs.rerender_count,
        }
    }

    /// Creates a context with only `action`: no target id, reads or predecessor ids.
    pub fn from_action(action: &'a Action) -> Self {
        static NO_READS: LazyLock<Map<String, Value>> = LazyLock::new(Map::new);
        static NO_IDS: BTreeMap<String, String> = BTreeMap::new();
        Self {
            action,
            target_id: None,
            reads: &NO_READS,
            predecessor_ids: &NO_IDS,
            omitted_fields: &[],
            rerender_count: 0,
        }
    }

    /// Renders `template` outside any operation, so without a wire key, tables or definitions.
    pub fn render_request(self, template: &RequestTemplate) -> Result<Request, RenderError> {
        let variables = self.build_variables(None)?;
        template.render(
            &Scope::new(&variables, &EvaluationLimits::default())
                .with_variable("tables", &Value::Null),
        )
    }

    fn build_variables(self, wire_key: Option<String>) -> Result<Map<String, Value>, RenderError> {
        let Self { action, target_id, reads, predecessor_ids, omitted_fields, .. } = self;
        let mut payload: Value = serde_json::from_str(&action.payload)
            .or_else(|error| fail_invalid(format!("the payload cannot be read: {error}")))?;
        if let Value::Object(fields) = &mut payload {
            fields.extend(
                predecessor_ids.iter().map(|(field, id)| (field.clone(), id.as_str().into())),
            );
            fields.retain(|field, _| !omitted_fields.contains(field));
        }
        let string_variables = [
            ("business_key", Some(action.business_key.clone())),
            ("idempotency_key", Some(action.idempotency_key.clone())),
            ("wire_key", wire_key),
            ("source_version", action.source_version.clone()),
            ("created_at", Some(action.created_at.to_string())),
            ("target_id", target_id.map(String::from)),
        ];
        let mut variables: Map<_, _> = string_variables
            .into_iter()
            .filter_map(|(name, text)| Some((name.into(), text?.into())))
            .collect();
        variables.insert("payload".into(), payload);
        variables.extend((!reads.is_empty()).then(|| ("reads".into(), reads.clone().into())));
        Ok(variables)
    }
}

impl Operation {
    /// Returns the variables and fields that the templates use. Other payload fields may change
    /// without a conflict.
    pub fn collect_template_inputs(&self) -> TemplateDependencies {
        let requests =
            self.uses.iter().map(|read| &read.request).chain(&self.read_back).chain([&self.write]);
        let batch =
            self.batch.iter().flat_map(|batch| batch.matches.iter_templates().chain([&batch.item]));
        TemplateDependencies::from_templates(
            (requests.flat_map(RequestTemplate::iter_templates))
                .chain(self.definitions.iter_templates())
                .chain(self.lookups.iter().flat_map(Lookup::iter_templates))
                .chain(self.expect.iter_templates().chain(self.pending.iter_templates()))
                .chain(self.checks.iter().flat_map(Check::iter_templates))
                .chain(batch),
        )
    }

    /// Returns the next read that must run before the templates can be rendered.
    pub fn find_missing_read(&self, action_state: &ActionState) -> Option<&NamedRead> {
        self.uses
            .iter()
            .find(|read| !action_state.checkpoint.inputs.reads.contains_key(&read.name))
            .map(AsRef::as_ref)
    }

    /// Runs `render` with the action's variables.
    pub fn with_scope<T>(
        &self,
        context: RenderContext,
        render: impl FnOnce(&Scope) -> Result<T, RenderError>,
    ) -> Result<T, RenderError> {
        let variables = context.build_variables(self.compute_wire_key(context))?;
        let limits = EvaluationLimits::default();
        let outer_scope = Scope::new(&variables, &limits);
        let scope = outer_scope.with_variable("tables", &self.tables);
        // Definitions may use read results but reads cannot use definitions, so definitions are
        // evaluated only after all reads.
        match self.uses.iter().all(|read| context.reads.contains_key(&read.name)) {
            true => self.definitions.with_scope(&scope, render),
            false => render(&scope),
        }
    }

    /// Renders the write or its batch item, and also every template that verification needs, so
    /// that no template can fail after the write is sent.
    pub fn render_write(&self, context: RenderContext) -> Result<RenderedWrite, RenderError> {
        let target_id = self.read_back.as_ref().map(|_| "0");
        self.with_scope(RenderContext { target_id, ..context }, |scope| {
            let mut request = match &self.batch {
                None => self.write.render(scope)?,
                Some(batch) => {
                    batch.matches.render(scope)?;
                    let body = batch.item.render(scope)?.to_string().into();
                    let item = Request { body, is_batch_item: true, ..Request::default() };
                    let Request { method, path, .. } =
                        self.render_batch_request([&item].into_iter())?;
                    Request { method, path, ..item }
                }
            };
            let header =
                self.idempotency.as_ref().and_then(|idempotency| idempotency.header.as_ref());
            if let Some((header, key)) = header.zip(self.compute_wire_key(context)) {
                request.set_header(header, &key)?;
            }
            self.read_back.as_ref().map(|read| read.render(scope)).transpose()?;
            self.expect.render(scope)?;
            self.pending.render(scope)?;
            Ok(RenderedWrite { request, lookup_hash: self.compute_lookup_hash(scope)? })
        })
    }

    /// Returns the absolute amount, rounded up to an integer.
    pub fn compute_amount_units(&self, context: RenderContext) -> Result<u64, RenderError> {
        let round_up =
            |money: Money| money.amount.abs().with_scale_round(0, RoundingMode::Up).to_u64();
        Ok(self
            .render_money(context)?
            .map_or(0, |money| round_up(money).unwrap_or(u64::MAX).min(1 << 48)))
    }

    /// Describes why no lookup would match `object`, or returns `None` if one could. Fields missing
    /// from `object` are ignored, because a list and a read-back may return different fields.
    pub fn find_lookup_mismatch(
        &self,
        scope: &Scope,
        object: &Value,
    ) -> Result<Option<String>, RenderError> {
        let differences = |lookup: &Lookup| {
            Ok(lookup.render_criteria(scope)?.retain_fields_in(object).describe_differences(object))
        };
        let differences_by_lookup: Option<Vec<_>> =
            self.lookups.iter().map(differences).collect::<Result<_, RenderError>>()?;
        Ok(differences_by_lookup.and_then(|differences| differences.into_iter().next()))
    }

    /// A provider rejects a reused key with a different body, so each re-rendered write gets a new
    /// key.
    fn compute_wire_key(
        &self,
        RenderContext { action, rerender_count, .. }: RenderContext,
    ) -> Option<String> {
        let idempotency = self.idempotency.as_ref()?;
        Some(match rerender_count {
            0 => idempotency.format_wire_key(&action.idempotency_key),
            _ => {
                idempotency.format_wire_key(&format!("{}.{rerender_count}", action.idempotency_key))
            }
        })
    }
}
