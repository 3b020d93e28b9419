//! Creating contacts.

use serde_json::Value;

use super::reply_invalid;
use crate::{MockResponse, ObjectStore, objects::format_value};

pub fn create_contact(
    fields: &Value,
    objects: &mut ObjectStore,
) -> Result<MockResponse, MockResponse> {
    if ["company_name", "firstname", "lastname"].iter().all(|name| fields[name].is_null()) {
        return Err(reply_invalid("company_name", "blank"));
    }
    if fields["send_invoices_to_email"].as_str().is_some_and(is_rejected_address) {
        return Err(reply_invalid("send_invoices_to_email", "invalid"));
    }
    let mut contact = fields.clone();
    if !fields["customer_id"].is_null() {
        let customer_id = format_value(&fields["customer_id"]);
        if objects.get_collection("contacts").contains_key("customer_id", &customer_id) {
            return Err(reply_invalid("customer_id", "taken"));
        }
        contact["customer_id"] = customer_id.into();
    }
    Ok(MockResponse::from_json(201, &objects.insert("contacts", contact)))
}

pub fn is_rejected_address(email_address: &str) -> bool {
    email_address.to_ascii_lowercase().ends_with("@rejected.example")
}
