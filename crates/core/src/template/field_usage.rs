//! Static analysis of the variables and fields that templates depend on.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Template, TextSegment, parser::Expr};

/// A tree of field names. A list shares the node of its items.
#[derive(Clone, Debug, Default)]
pub struct TemplateDependencies {
    uses_full_value: bool,
    fields: BTreeMap<String, TemplateDependencies>,
}

/// The loop variables, each with the path of its list if that list is a plain field path.
type Locals<'a> = Vec<(&'a str, Option<Vec<&'a str>>)>;

impl TemplateDependencies {
    pub fn from_templates<'a>(templates: impl IntoIterator<Item = &'a Template>) -> Self {
        let mut dependencies = Self::default();
        templates
            .into_iter()
            .for_each(|template| dependencies.visit_template(template, &mut Vec::new()));
        dependencies
    }

    pub fn iter_variables(&self) -> impl Iterator<Item = &str> {
        self.fields.keys().map(String::as_str)
    }

    /// Returns the variables that are not in `known`.
    pub fn find_unknown_variables<'a>(
        &'a self,
        known: &'a [&str],
    ) -> impl Iterator<Item = &'a str> {
        self.iter_variables().filter(|name| !known.contains(name))
    }

    pub fn uses_variable(&self, variable: &str) -> bool {
        self.fields.contains_key(variable)
    }

    /// Returns the argument for `sluis.project`: `true` for a full value, otherwise an object of
    /// fields.
    pub fn to_json(&self) -> Value {
        if self.uses_full_value {
            return true.into();
        }
        self.fields
            .iter()
            .map(|(name, dependencies)| (name.clone(), dependencies.to_json()))
            .collect()
    }

    fn visit_template<'a>(&mut self, template: &'a Template, locals: &mut Locals<'a>) {
        match template {
            Template::Literal(_) => {}
            Template::Expression(expr) => self.visit_expression(expr, locals),
            Template::Text(segments) => segments.iter().for_each(|segment| {
                if let TextSegment::Expression(expr) = segment {
                    self.visit_expression(expr, locals);
                }
            }),
            Template::List(items) => {
                items.iter().for_each(|item| self.visit_template(item, locals))
            }
            Template::Object(fields) => {
                fields.iter().for_each(|(_, field)| self.visit_template(field, locals))
            }
            Template::When { test, then } => {
                self.visit_expression(test, locals);
                self.visit_template(then, locals);
            }
            Template::Each { name, list, body: each } => {
                let path = resolve_path(list, locals);
                match &path {
                    Some(path) => _ = self.get_or_insert_node(path),
                    None => self.visit_expression(list, locals),
                }
                locals.push((name, path));
                self.visit_template(each, locals);
                locals.pop();
            }
        }
    }

    fn visit_expression<'a>(&mut self, expr: &'a Expr, locals: &Locals<'a>) {
        if let Some(path) = resolve_path(expr, locals) {
            self.get_or_insert_node(&path).uses_full_value = true;
            return;
        }
        let operands: Vec<&Expr> = match expr {
            Expr::Literal(_) | Expr::Variable(_) => vec![],
            Expr::Field(operand, _) | Expr::Not(operand) => vec![operand],
            Expr::Index(left, right) | Expr::Binary(left, _, right) => vec![left, right],
            Expr::Filter(operand, _, arguments) => {
                arguments.iter().chain([operand.as_ref()]).collect()
            }
            Expr::Conditional { test, then, otherwise } => vec![test, then, otherwise],
        };
        operands.into_iter().for_each(|operand| self.visit_expression(operand, locals));
    }

    fn get_or_insert_node(&mut self, path: &[&str]) -> &mut Self {
        path.iter().fold(self, |node, name| node.fields.entry((*name).into()).or_default())
    }
}

fn resolve_path<'a>(expr: &'a Expr, locals: &Locals<'a>) -> Option<Vec<&'a str>> {
    match expr {
        Expr::Variable(name) => match locals.iter().rfind(|(local, _)| local == name) {
            Some((_, path)) => path.clone(),
            None => Some(vec![name]),
        },
        Expr::Field(operand, name) => Some([resolve_path(operand, locals)?, vec![name]].concat()),
        _ => None,
    }
}
