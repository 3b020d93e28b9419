use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use serde_json::json;

use super::*;

const ORDER: &str = r#"{"payload": {
    "id": 4960820000000000001, "total": "10.10", "price": 4.81, "note": null, "name": " Anna ",
    "lines": [{"qty": 2, "price": "19.99"}, {"qty": 0, "price": "5.00"}]}}"#;

fn render_template(template: &Template) -> Result<String, String> {
    let variables = serde_json::from_str(ORDER).unwrap();
    let limits = EvaluationLimits::default();
    let rendered = template.render(&Scope::new(&variables, &limits));
    rendered.map(|value| value.to_string()).map_err(|error| error.to_string())
}

fn evaluate_expression(expression: &str) -> Result<String, String> {
    render_template(
        &Template::parse(&format!("{{{{ {expression} }}}}")).map_err(|error| error.to_string())?,
    )
}

fn build_object(key: &str, text: &str) -> Template {
    Template::Object(vec![(key.into(), Template::parse(text).unwrap())])
}

#[test]
fn values_and_arithmetic_are_exact() {
    for (expression, value) in [
        ("payload.id", "4960820000000000001"),
        ("payload.id + 1", "4960820000000000002"),
        ("payload.total", r#""10.10""#),
        ("payload.total | number", "10.10"),
        ("payload.total * 1", "10.10"),
        ("payload.price * 100", "481.00"),
        ("payload.price | shift(2)", "481"),
        ("1990 | shift(-2)", "19.90"),
        ("'19.99' | minor_units('eur')", "1999"),
        ("'500.0' | minor_units('JPY')", "500"),
        ("1999 | major_units('KWD')", "1.999"),
        ("0.1 + 0.2", "0.3"),
        ("1 + 2 * 3 - -1", "8"),
        ("(100 / 1.21) | round(2) | string", r#""82.64""#),
        ("2.665 | round(2)", "2.67"),
        ("-2.665 | round(2) | abs", "2.67"),
        ("0 | round(2)", "0.00"),
        ("payload.lines[0].qty * payload.lines[0]['price']", "39.98"),
        ("payload.lines[-1].price > 1000", "false"),
        ("payload.lines | map('price') | sum", "24.99"),
        ("payload.lines | map('qty') | join('+')", r#""2+0""#),
        ("payload.lines | length", "2"),
        ("payload.total == 10.1 and not payload.price < 1", "true"),
        ("'a' if payload.note | defined else 'b' ~ 1", r#""b1""#),
        ("payload.nothing.deep | default('}}')", r#""}}""#),
        ("payload.name | trim | upper | replace('N', 'n') | truncate(3)", r#""Ann""#),
    ] {
        assert_eq!(evaluate_expression(expression).as_deref(), Ok(value), "{expression}");
    }
}

#[test]
fn objects_are_equal_only_with_the_same_fields() {
    let variables = json!({"part": {"a": 1}, "full": {"a": 1, "b": 2}, "copy": {"a": "1.0"}});
    let limits = EvaluationLimits::default();
    let scope = Scope::new(variables.as_object().unwrap(), &limits);
    for (expression, expected) in [
        ("part == full", false),
        ("full == part", false),
        ("part != full", true),
        ("part == copy", true),
    ] {
        let template = Template::parse(&format!("{{{{ {expression} }}}}")).unwrap();
        assert_eq!(template.render(&scope).unwrap(), expected, "{expression}");
    }
}

#[test]
fn invalid_expressions_report_their_cause() {
    for (expression, expected_error) in [
        ("payload.totl", "`payload.totl` is undefined"),
        ("payload.lines[7]", "`payload.lines[7]` is undefined"),
        ("payload.note > 1000", "`payload.note`: expected a number, found null"),
        ("payload.note ~ 'x'", "`payload.note`: expected text or a number, found null"),
        ("1 if payload.total else 2", "`payload.total`: expected true or false, found \"10.10\""),
        (
            "payload.price | shift(1)",
            "`payload.price`: 4.81 has more than 1 decimals; round it first",
        ),
        ("'a,b' | only('-')", "',' is not a letter, a digit or one of \"-\""),
        ("1 / 0", "division by zero"),
        ("payload.total | rond(2)", "unknown filter `rond`; did you mean `round`?"),
        ("payload.total | round", "`round` takes 1 argument(s), not 0"),
        ("payload total", "expected the end of the expression, found `total`"),
    ] {
        assert_eq!(evaluate_expression(expression), Err(expected_error.into()), "{expression}");
    }
}

#[test]
fn loops_flatten_into_parent_list_and_optional_values_are_omitted() {
    let line =
        Template::parse_conditional("line.qty > 0", build_object("price", "{{ line.price }}"))
            .unwrap();
    let lines = Template::parse_loop("line in payload.lines", line).unwrap();
    let list = Template::List(vec![lines, build_object("note", "{{ payload.note | optional }}")]);
    assert_eq!(render_template(&list).unwrap(), r#"[{"price":"19.99"},{}]"#);
    assert_eq!(
        TemplateDependencies::from_templates([&list]).to_json(),
        json!({"payload": {"lines": {"qty": true, "price": true}, "note": true}})
    );
}

#[test]
fn nested_loops_exceed_step_limit() {
    let wrap_in_loop = |inner, _| Template::parse_loop("line in payload.lines", inner).unwrap();
    let template = (0..30).fold(Template::Literal(1.into()), wrap_in_loop);
    assert!(render_template(&template).unwrap_err().contains("2000000 steps"));
}

#[test]
fn random_input_does_not_panic() {
    let tokens = [
        "{{", "}}", "payload", ".", "lines", "total", "[", "]", "(", ")", "|", "round", "sum", "-",
        "/", "*", "0", "1.5", "'", "\\", "é", " if ", " else ", " not ", ",", "default", "==",
    ];
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut rendered_count = 0;
    for _ in 0..30_000 {
        let length = rng.random_range(1..8);
        let text: String = (0..length).map(|_| tokens[rng.random_range(0..tokens.len())]).collect();
        rendered_count += usize::from(evaluate_expression(&text).is_ok());
    }
    assert!(rendered_count > 100, "only {rendered_count} inputs rendered without an error");
}
