//! Checks that no input makes the parsers of this module panic.

use serde_json::{Map, json};
use sluis_fuzz::fuzz_parser;

use super::{EvaluationLimits, Scope, Template, TemplateDependencies};

#[test]
fn template_parser_never_panics() {
    let samples = [
        "{{ (it.total * 1.21 - it.lines[-1].price) / 3 | round(2) | minor_units('EUR') }}",
        "a {{ it.name | truncate(3) | replace('e', '') ~ it['total'] if not it.x | defined and it.total >= 1 else null }}",
        "{{ it.lines | map('price') | sum | shift(-2) }} {{ it.at | seconds | date('Europe/Amsterdam') }}",
    ];
    let value = json!({"total": "10.10", "name": "Thé", "at": "2026-10-25T02:30:00+01:00", "lines": [{"price": 3}]});
    fuzz_parser(1, &samples, |input| {
        Template::parse(&String::from_utf8_lossy(input)).is_ok_and(|template| {
            TemplateDependencies::from_templates([&template]).to_json();
            template
                .render(
                    &Scope::new(&Map::new(), &EvaluationLimits::default())
                        .with_variable("it", &value),
                )
                .is_ok()
        })
    });
}
