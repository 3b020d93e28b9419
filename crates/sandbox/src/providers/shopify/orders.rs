//! Queries on the stored orders: by id, as a paged listing, and as a bulk operation.

use chrono::DateTime;
use serde_json::{Value, json};

use super::{Order, get_array};
use crate::{MockRequest, MockResponse, ObjectStore, objects::format_value};

/// Returns `None` if `query` is not about the stored orders.
pub fn execute_query(
    request: &MockRequest,
    query: &str,
    variables: &Value,
    max_listed_count: usize,
    objects: &mut ObjectStore,
) -> Option<Value> {
    let parse_page_size = |field: &str| {
        query
            .split_once(&format!("{field}(first: "))?
            .1
            .split([',', ')'])
            .next()?
            .parse::<usize>()
            .ok()
    };
    let data = if query.contains("bulkOperationRunQuery") {
        let job = objects.insert(
            "jobs",
            json!({"filter": variables["query"].as_str()?.split('"').nth(1), "status": "CREATED"}),
        );
        json!({"result": {"bulkOperation": {"id": job["id"]}, "userErrors": []}})
    } else if query.contains("bulkOperation(") {
        json!({"bulkOperation": poll_job(request, &format_value(&variables["id"]), objects)})
    } else if let Some(page_size) = parse_page_size("orders") {
        return Some(list_orders(query, variables, page_size, max_listed_count, objects));
    } else if query.contains("order(")
        && !objects.get_all("orders").is_empty()
        && !query.contains("refunds { id note }")
    {
        let order = get_order(&variables["id"], |field| query.contains(field), objects);
        json!({"order": order})
    } else {
        return None;
    };
    Some(json!({"data": data}))
}

/// Returns the stored object, merged over the rendered sample order if there is one. `is_selected`
/// decides which of the larger fields are rendered.
fn get_order(
    id: &Value,
    is_selected: impl Fn(&str) -> bool,
    objects: &ObjectStore,
) -> Option<Value> {
    let id = format_value(id);
    let stored = objects.get_ref("orders", &id)?;
    let Some(sample) =
        objects.unrendered_objects.get(&id).and_then(|object| object.downcast_ref::<Order>())
    else {
        return Some(stored.clone());
    };
    let mut order = sample.render(is_selected);
    order.as_object_mut()?.extend(stored.as_object()?.clone());
    Some(order)
}

/// Parses terms such as `created_at:>='…'` into a predicate. A term with an unknown name is ignored.
fn parse_filter(filter: &str) -> impl Fn(&Value) -> bool + use<> {
    let parse_time = |text: &str| DateTime::parse_from_rfc3339(text).ok();
    let parse_term = |term: &str| {
        let (field, comparison) = match term.split_once(':')? {
            ("created_at", comparison) => ("createdAt", comparison),
            ("updated_at", comparison) => ("updatedAt", comparison),
            _ => return None,
        };
        let bound = parse_time(comparison.trim_matches(['<', '>', '=', '\'']));
        Some((field, bound, comparison.starts_with('<')))
    };
    let terms: Vec<_> = filter.split(' ').filter_map(parse_term).collect();
    move |order| {
        terms.iter().all(|(field, bound, is_upper_bound)| {
            (order[field].as_str().and_then(parse_time) < *bound) == *is_upper_bound
        })
    }
}

/// A cursor holds an index into all orders, and the number of orders listed so far.
fn list_orders(
    query: &str,
    variables: &Value,
    page_size: usize,
    max_listed_count: usize,
    objects: &ObjectStore,
) -> Value {
    let cursor = variables["after"].as_str().and_then(|cursor| cursor.split_once(' '));
    let (start_index, listed_count) = cursor
        .and_then(|(start_index, listed_count)| {
            start_index.parse().ok().zip(listed_count.parse().ok())
        })
        .unwrap_or((0usize, 0usize));
    if listed_count >= max_listed_count {
        return json!({"errors": [{"message": "Pagination is limited; narrow the query"}]});
    }
    let matches_filter = parse_filter(&format_value(&variables["filter"]));
    let orders = objects.get_all("orders").iter().enumerate().skip(start_index);
    let mut matches = orders.filter(|(_, order)| matches_filter(order));
    let (indexes, nodes): (Vec<_>, Vec<_>) = matches
        .by_ref()
        .take(page_size.min(max_listed_count - listed_count))
        .map(|(index, order)| {
            (index, get_order(&order["id"], |field| query.contains(field), objects))
        })
        .unzip();
    let cursor = indexes.last().map(|last| format!("{} {}", last + 1, listed_count + nodes.len()));
    json!({"data": {"orders": {"nodes": nodes, "pageInfo": {"hasNextPage": matches.next().is_some(), "endCursor": cursor}}}})
}

/// Returns the bulk operation `id`, which is `RUNNING` on the first poll and `COMPLETED` on the
/// second.
fn poll_job(request: &MockRequest, id: &str, objects: &mut ObjectStore) -> Option<Value> {
    let mut job = objects.get_mut("jobs", id)?.clone();
    if job["status"] == "RUNNING" {
        let matches_filter = parse_filter(&format_value(&job["filter"]));
        let ids: Vec<_> = objects
            .get_all("orders")
            .iter()
            .filter(|order| matches_filter(order))
            .map(|order| order["id"].clone())
            .collect();
        job["orders"] = ids.into();
        job["objectCount"] = render_lines(&job, objects).len().to_string().into();
        job["url"] = format!("http://{}/files/{id}", request.get_header("host")?).into();
    }
    job["status"] = if job["status"] == "CREATED" { "RUNNING" } else { "COMPLETED" }.into();
    Some(objects.upsert("jobs", id, job))
}

pub fn download_file(id: &str, request: &MockRequest, objects: &mut ObjectStore) -> MockResponse {
    match objects.get_mut("jobs", id).cloned() {
        _ if request.get_header("x-shopify-access-token").is_some() => MockResponse::from_error(
            400,
            "x-shopify-access-token must not be sent to the file host",
        ),
        Some(job) => MockResponse {
            status: 200,
            headers: Vec::new(),
            body: render_lines(&job, objects).join("\n").into(),
        },
        None => MockResponse::from_error(404, "no such file"),
    }
}

/// Renders the JSONL lines of `job`. Line items follow their order, but only after the next order.
fn render_lines(job: &Value, objects: &ObjectStore) -> Vec<String> {
    let mut lines = Vec::new();
    let mut children = Vec::new();
    for id in get_array(&job["orders"]) {
        let Some(Value::Object(mut order)) = get_order(id, |field| field != "agreements", objects)
        else {
            continue;
        };
        let [items, shipping] =
            ["lineItems", "shippingLines"].map(|field| order.remove(field).unwrap_or_default());
        order.insert("shippingLine".into(), shipping["nodes"][0].clone());
        lines.push(Value::from(order).to_string());
        lines.append(&mut children);
        for mut child in get_array(&items["nodes"]).iter().cloned() {
            child["__typename"] = "LineItem".into();
            child["__parentId"] = id.clone();
            children.push(child.to_string());
        }
    }
    lines.extend(children);
    lines
}
