//! The `/_sandbox/…` routes, which control a sandbox over HTTP.

use serde_json::{Map, Value, json};

use crate::{MockRequest, MockResponse, RecordedRequest, Shared, objects::format_value};

pub const PREFIX: &str = "/_sandbox/";

pub fn handle_request(shared: &Shared, request: &MockRequest) -> MockResponse {
    let mut state = shared.lock_state();
    match (request.method.as_str(), request.path.trim_start_matches(PREFIX)) {
        ("GET", "objects") => return MockResponse::from_json(200, &json!(state.objects)),
        ("GET", "calls") => {
            return MockResponse::from_json(
                200,
                &state.request_log.iter().map(render_request).collect(),
            );
        }
        ("POST", "faults") => match serde_json::from_slice(&request.body) {
            Ok(fault) => state.faults.push(fault),
            Err(error) => return MockResponse::from_error(400, error),
        },
        ("POST", path) if path.starts_with("objects/") => {
            match serde_json::from_slice::<Map<_, _>>(&request.body) {
                Ok(fields) if fields.contains_key("id") => {
                    _ = state.objects.upsert(
                        &path["objects/".len()..],
                        format_value(&fields["id"]),
                        fields.into(),
                    )
                }
                _ => return MockResponse::from_error(400, "expected a JSON object with an id"),
            }
        }
        ("DELETE", "faults") => state.faults.clear(),
        ("POST", "release") => shared.released.send_replace(()),
        _ => {
            return MockResponse::from_error(
                404,
                "unknown route: expected GET objects, POST objects/COLLECTION, GET calls, POST or DELETE faults, or POST release",
            );
        }
    }
    MockResponse::from_json(200, &json!({"ok": true}))
}

fn render_request(RecordedRequest { request, response, .. }: &RecordedRequest) -> Value {
    json!({
        "ms_ago": request.received_at.elapsed().as_millis(), "method": request.method, "path": request.path, "query": request.query,
        "body": String::from_utf8_lossy(&request.body), "status": response.status, "reply": String::from_utf8_lossy(&response.body),
    })
}
