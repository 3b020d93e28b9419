//! Request templates, and the exact bytes that they render to.

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::Value;

use super::response::HttpResponse;
use crate::{
    is_default, named_enum,
    template::{RenderError, Scope, Template, as_text, fail_invalid},
    value::pointer::Pointer,
};

/// The characters to percent-encode: all except the unreserved URL characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const MAX_PATH_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, Default)]
pub struct RequestTemplate {
    pub method: http::Method,
    pub path: Template,
    pub query: Option<Template>,
    pub headers: Vec<(String, Template)>,
    pub body: Option<(Encoding, Template)>,
    /// Points to the requested object in the response body.
    pub object_pointer: Pointer,
    /// The cost in points, used until the provider reports a different cost.
    pub cost: u64,
}

named_enum! {
    pub enum Encoding { Json, Form }
}

/// A rendered request. It contains no credentials, which are added when it is sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Request {
    pub method: String,
    /// The path and query, after the endpoint's base URL.
    pub path: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<(String, String)>,
    /// Stored as bytes, in a separate column.
    #[serde(skip)]
    pub body: Bytes,
    /// Whether `body` is one item of a batch instead of a complete request body.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "item")]
    pub is_batch_item: bool,
}

impl RequestTemplate {
    pub fn iter_templates(&self) -> impl Iterator<Item = &Template> {
        let headers = self.headers.iter().map(|(_, value)| value);
        let body = self.body.iter().map(|(_, body)| body);
        [&self.path].into_iter().chain(&self.query).chain(headers).chain(body)
    }

    pub fn extract_object<'a>(&self, response: &'a HttpResponse) -> Option<&'a Value> {
        self.object_pointer.find_first(response.parse_json()?).filter(|object| !object.is_null())
    }

    pub fn render(&self, scope: &Scope) -> Result<Request, RenderError> {
        let path = self.path.render_escaped_text(scope, encode_path_segment)?;
        let mut request = Request { method: self.method.to_string(), path, ..Request::default() };
        if let Some(query) = &self.query {
            request.add_query(&query.render(scope)?)?;
        }
        if request.path.len() > MAX_PATH_BYTES {
            return fail_invalid(format!("the path and query exceed {MAX_PATH_BYTES} bytes"));
        }
        if let Some((encoding, body)) = &self.body {
            request.set_body(*encoding, &body.render(scope)?)?;
        }
        for (name, value) in &self.headers {
            if let Some(value) = value.render_optional(scope)? {
                request.set_header(name, &as_text(&value)?)?;
            }
        }
        Ok(request)
    }
}

impl Request {
    pub fn set_body(&mut self, encoding: Encoding, body: &Value) -> Result<(), RenderError> {
        let (media_type, text) = match encoding {
            Encoding::Json => ("application/json", body.to_string()),
            Encoding::Form => ("application/x-www-form-urlencoded", encode_form(body)?),
        };
        self.body = text.into();
        self.set_header("content-type", media_type)
    }

    pub fn set_header(&mut self, name: &str, value: &str) -> Result<(), RenderError> {
        if value.chars().any(char::is_control) {
            return fail_invalid(format!("header `{name}` contains a control character"));
        }
        self.headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        self.headers.push((name.to_ascii_lowercase(), value.into()));
        Ok(())
    }

    pub fn add_query(&mut self, fields: &Value) -> Result<(), RenderError> {
        let query = encode_form(fields)?;
        if !query.is_empty() {
            self.path.push(if self.path.contains('?') { '&' } else { '?' });
            self.path.push_str(&query);
        }
        Ok(())
    }
}

pub fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

fn encode_path_segment(text: &str) -> Result<String, RenderError> {
    // Percent-encoding does not neutralize these segments, which would address another resource.
    if matches!(text, "" | "." | "..") {
        return fail_invalid(format!("{text:?} cannot be part of a path"));
    }
    Ok(percent_encode(text))
}

/// Encodes `fields` as `a=1&b[c]=2&d[0]=3`.
fn encode_form(fields: &Value) -> Result<String, RenderError> {
    let Value::Object(fields) = fields else {
        return fail_invalid("a form or query must be a table of fields");
    };
    let mut pairs = Vec::new();
    fields
        .iter()
        .try_for_each(|(key, value)| flatten_field(encode_field_name(key)?, value, &mut pairs))?;
    Ok(pairs.join("&"))
}

fn flatten_field(name: String, value: &Value, pairs: &mut Vec<String>) -> Result<(), RenderError> {
    let mut flatten_nested = |key: &str, value| {
        if key.contains(['[', ']']) {
            return fail_invalid(format!("the nested form field {key:?} contains a bracket"));
        }
        flatten_field(format!("{name}%5B{}%5D", encode_field_name(key)?), value, pairs)
    };
    match value {
        Value::Object(fields) => {
            fields.iter().try_for_each(|(key, value)| flatten_nested(key, value))
        }
        Value::Array(items) => (0..)
            .zip(items)
            .try_for_each(|(index, item): (u32, _)| flatten_nested(&index.to_string(), item)),
        Value::Null => {
            fail_invalid(format!("the field `{name}` is null; use `| optional` to leave it out"))
        }
        scalar => {
            pairs.push(format!("{name}={}", percent_encode(&as_text(scalar)?)));
            Ok(())
        }
    }
}

fn encode_field_name(key: &str) -> Result<String, RenderError> {
    // OData's `$filter` is only known to work with an unescaped `$`.
    if key.is_empty() {
        fail_invalid("a form field has no name")
    } else {
        Ok(percent_encode(key).replace("%24", "$"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::template::EvaluationLimits;

    fn render_request(value: Value) -> Result<Request, RenderError> {
        let template = |text| Template::parse(text).unwrap();
        let request = RequestTemplate {
            method: http::Method::POST,
            path: template("/orders/{{ v }}"),
            query: Some(Template::Object(vec![("q".into(), template("{{ v }}"))])),
            headers: vec![("X-Ref".into(), template("{{ v }}"))],
            body: Some((Encoding::Json, template("#{{ v }}"))),
            ..RequestTemplate::default()
        };
        let variables = json!({"v": value});
        request.render(&Scope::new(variables.as_object().unwrap(), &EvaluationLimits::default()))
    }

    #[test]
    fn values_are_escaped_for_path_query_and_body() {
        let request = render_request(json!("../a b?c=\"d\"&é#")).unwrap();
        let escaped = "..%2Fa%20b%3Fc%3D%22d%22%26%C3%A9%23";
        assert_eq!(request.path, format!("/orders/{escaped}?q={escaped}"));
        assert_eq!(request.body, r##""#../a b?c=\"d\"&é#""##);
    }

    #[test]
    fn values_that_cannot_be_escaped_are_rejected() {
        for value in [json!(".."), json!(""), json!("a\r\nb: c"), json!(null), json!([1])] {
            assert!(render_request(value.clone()).is_err(), "{value}");
        }
    }

    #[test]
    fn forms_nest_with_brackets_and_reject_null() {
        let nested = encode_form(&json!({"a": {"b": "x y"}, "c": [1, true]})).unwrap();
        assert_eq!(nested.replace("%5B", "[").replace("%5D", "]"), "a[b]=x%20y&c[0]=1&c[1]=true");
        assert!(encode_form(&json!({"amount": null})).is_err());
        assert!(encode_form(&json!({"a": {"x][y": 1}})).is_err());
    }
}
