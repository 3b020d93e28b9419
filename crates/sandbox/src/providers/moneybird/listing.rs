//! Paged lists. Contacts and invoices are read through an index.

use std::{collections::BTreeSet, ops::RangeInclusive};

use chrono::{DateTime, Datelike, NaiveDate};
use serde_json::Value;

use crate::{
    MockRequest, MockResponse, ObjectStore, objects::collection::PageQuery,
    providers::get_current_time,
};

const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 100;

pub fn list_tax_rates(
    request: &MockRequest,
    objects: &ObjectStore,
) -> Result<MockResponse, MockResponse> {
    let filter = request.get_parameter("filter").unwrap_or_default();
    let tax_rates = objects.get_all("tax_rates").iter().filter(|tax_rate| {
        ["tax_rate_type", "country"].iter().all(|field| matches_term(tax_rate, &filter, field))
    });
    let (page, next_path) = request.get_page(tax_rates, get_page_size(request)?);
    Ok(MockResponse::from_json(200, &page).with_next_link(next_path))
}

/// `query` matches a whole name or e-mail address, or else a prefix of `customer_id`.
pub fn list_contacts(
    request: &MockRequest,
    objects: &mut ObjectStore,
) -> Result<MockResponse, MockResponse> {
    let query = request.get_parameter("query").unwrap_or_default();
    let contacts = objects.get_collection("contacts");
    let matched_field = ["send_invoices_to_email", "company_name", "lastname"]
        .into_iter()
        .find(|field| !query.is_empty() && contacts.contains_key(field, &query));
    let (field, last_key) = match matched_field {
        Some(field) if !contacts.contains_key("customer_id", &query) => (field, query.clone()),
        _ => ("customer_id", format!("{query}{}", char::MAX)),
    };
    reply_with_page(request, objects, "contacts", field, vec![query..=last_key], |_| true)
}

/// Unknown filter keys are ignored, and an undated draft is treated as dated today.
pub fn list_invoices(
    request: &MockRequest,
    objects: &mut ObjectStore,
) -> Result<MockResponse, MockResponse> {
    let filter = request.get_parameter("filter").unwrap_or_default();
    let this_year = format!("{0}0101..{0}1231", get_current_time().year());
    let period = parse_period(get_term(&filter, "period").unwrap_or(&this_year))
        .ok_or_else(|| MockResponse::from_error(400, "Period is invalid"))?;
    let created_after = get_term(&filter, "created_after")
        .map(DateTime::parse_from_rfc3339)
        .transpose()
        .map_err(|_| MockResponse::from_error(400, "created_after is invalid"))?;
    let today = get_current_time().date_naive().to_string();
    let matches_filter = |invoice: &Value| {
        let get_created_at = || DateTime::parse_from_rfc3339(invoice["created_at"].as_str()?).ok();
        period.contains(&invoice["invoice_date"].as_str().unwrap_or(&today).to_owned())
            && ["reference", "contact_id"].iter().all(|field| matches_term(invoice, &filter, field))
            && (get_term(&filter, "state") == Some("all")
                || matches_term(invoice, &filter, "state"))
            && (created_after.is_none() || get_created_at() > created_after)
    };
    let indexed_term = ["reference", "contact_id"]
        .into_iter()
        .find_map(|field| Some((field, get_term(&filter, field)?)));
    let (field, ranges) = match indexed_term {
        Some((field, term)) => {
            let keys: BTreeSet<_> = term.split('|').collect();
            (field, keys.into_iter().map(|key| key.to_owned()..=key.to_owned()).collect())
        }
        None => ("invoice_date", vec![String::new()..=String::new(), period.clone()]),
    };
    reply_with_page(request, objects, "sales_invoices", field, ranges, matches_filter)
}

fn reply_with_page(
    request: &MockRequest,
    objects: &mut ObjectStore,
    collection: &str,
    field: &'static str,
    ranges: Vec<RangeInclusive<String>>,
    predicate: impl Fn(&Value) -> bool,
) -> Result<MockResponse, MockResponse> {
    let limit = get_page_size(request)?;
    let page_number = request.get_page_number("page");
    let query = PageQuery {
        field,
        ranges,
        filter: &request.format_page_path("page", 1),
        offset: (page_number - 1).saturating_mul(limit),
        limit,
    };
    let page = objects.get_collection(collection).get_page(&query, predicate);
    let next_path = page.has_more.then(|| request.format_page_path("page", page_number + 1));
    Ok(MockResponse::from_json(200, &page.objects.into()).with_next_link(next_path))
}

fn get_page_size(request: &MockRequest) -> Result<usize, MockResponse> {
    request
        .get_parameter("per_page")
        .map_or(Some(DEFAULT_PAGE_SIZE), |text| text.parse().ok())
        .filter(|size| (1..=MAX_PAGE_SIZE).contains(size))
        .ok_or_else(|| {
            MockResponse::from_error(400, format!("per_page must be from 1 to {MAX_PAGE_SIZE}"))
        })
}

fn get_term<'a>(filter: &'a str, key: &str) -> Option<&'a str> {
    filter.split(',').find_map(|term| term.strip_prefix(key)?.strip_prefix(':'))
}

fn matches_term(object: &Value, filter: &str, field: &str) -> bool {
    get_term(filter, field).is_none_or(|term| term.split('|').any(|value| object[field] == value))
}

/// Converts `20260101..20261231` to a range of ISO dates.
fn parse_period(period: &str) -> Option<RangeInclusive<String>> {
    let parse_date = |text| Some(NaiveDate::parse_from_str(text, "%Y%m%d").ok()?.to_string());
    let (first_day, last_day) = period.split_once("..")?;
    Some(parse_date(first_day)?..=parse_date(last_day)?)
}
