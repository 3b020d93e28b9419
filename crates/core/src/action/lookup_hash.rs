//! The hash of an action's rendered lookups. It is stored with the write intent and compared before
//! a resend, so a change to this encoding sends safe resends to review.

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{
    contract::{Operation, lookup::Lookup},
    template::{RenderError, Scope, condition::Predicate},
};

impl Operation {
    /// Hashes the rendered requests and criteria of the lookups. Returns `None` if there are no
    /// lookups.
    pub fn compute_lookup_hash(&self, scope: &Scope) -> Result<Option<String>, RenderError> {
        (!self.lookups.is_empty()).then(|| hash_lookups(&self.lookups, scope)).transpose()
    }
}

fn hash_lookups(lookups: &[Lookup], scope: &Scope) -> Result<String, RenderError> {
    let mut hash = Sha256::new();
    for lookup in lookups {
        let request = lookup.render_request(scope, None)?;
        hash.update(request.path);
        hash.update(request.body);
        hash.update(match lookup.absent_status {
            Some(status) => format!("{} Some({status})", lookup.items),
            None => format!("{} None", lookup.items),
        });
        for (pointer, predicate, values) in lookup.render_criteria(scope)?.iter() {
            hash.update(format!("{pointer}={};", encode_predicate(predicate, values)));
        }
    }
    Ok(hex::encode(&hash.finalize()[..8]))
}

fn encode_predicate(predicate: &Predicate, values: &[Value]) -> String {
    match predicate {
        Predicate::OneOf(_) => values.iter().map(Value::to_string).collect::<Vec<_>>().join(" or "),
        Predicate::Near(_, tolerance) => format!("{}, give or take {tolerance}", values[0]),
        Predicate::Present(true) => "a value".into(),
        Predicate::Present(false) => "no value".into(),
        Predicate::Contains(text) => format!("text with {text:?}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;
    use crate::{
        http::request::{Encoding, RequestTemplate},
        template::{EvaluationLimits, Template, condition::Conditions},
    };

    #[test]
    fn hash_matches_the_fixed_vector() {
        let literal = Template::Literal;
        let predicates = [
            ("/a", Predicate::OneOf(vec![literal(json!("x\"y")), literal(json!(5))])),
            ("/b", Predicate::Near(literal(json!("1.50")), "0.01".parse().unwrap())),
            ("/c", Predicate::Present(true)),
            ("/d", Predicate::Present(false)),
            ("/e", Predicate::Contains("p\"q".into())),
        ]
        .map(|(pointer, predicate)| (pointer.parse().unwrap(), predicate));
        let lookups = [
            Lookup {
                request: RequestTemplate {
                    path: literal(json!("/invoices")),
                    query: Some(literal(json!({"q": 1}))),
                    body: Some((Encoding::Json, literal(json!({"q": 1})))),
                    ..RequestTemplate::default()
                },
                items: "/items".parse().unwrap(),
                matches: Conditions(predicates.to_vec()),
                absent_status: Some(404),
                paging: Default::default(),
            },
            Lookup {
                request: RequestTemplate {
                    path: literal(json!("/all")),
                    ..RequestTemplate::default()
                },
                items: Default::default(),
                matches: Conditions(predicates[2..3].to_vec()),
                absent_status: None,
                paging: Default::default(),
            },
        ];
        let variables = Map::new();
        let limits = EvaluationLimits::default();
        let hash = hash_lookups(&lookups, &Scope::new(&variables, &limits)).unwrap();
        assert_eq!(hash, "12996b83a0974f3e");
    }
}
