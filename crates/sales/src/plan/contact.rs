//! The contact of an order's documents.

use serde_json::{Value, json};

use crate::{
    hash::hash_json,
    mapping::SalesMapping,
    order::{Address, Order},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Contact {
    address: Address,
    vat_number: Option<String>,
    email: Option<String>,
}

impl Contact {
    /// Takes the billing address, else the shipping address, else the shared walk-in contact.
    pub fn from_order(order: &Order, mapping: &SalesMapping) -> Self {
        let addresses = [&order.billing_address, &order.shipping_address].map(normalize_address);
        let has_name = |address: &&Address| !format_name(address).is_empty();
        let has_street = |address: &&Address| address.address1.is_some();
        let walk_in_name = Some(mapping.walk_in_name.clone());
        let address = match (addresses.iter().find(has_name), addresses.iter().find(has_street)) {
            (Some(address), _) => address.clone(),
            (None, Some(address)) => Address { company: walk_in_name, ..address.clone() },
            (None, None) => {
                let country = Some(mapping.country.clone());
                let address = Address { company: walk_in_name, country, ..Address::default() };
                return Self { address, vat_number: None, email: None };
            }
        };
        Self {
            address,
            vat_number: normalize_field(&order.vat_number),
            email: normalize_field(&order.email),
        }
    }

    pub fn get_name(&self) -> String {
        format_name(&self.address)
    }

    /// Returns the customer code, which is the same for the same name, address and VAT number.
    /// An invoice under reverse charge must show that number, so it is part of the identity.
    pub(crate) fn compute_code(&self) -> String {
        let Address { address1, address2, postal_code, city, country, .. } = &self.address;
        let identity = [
            self.get_name(),
            join_fields([address1, address2]),
            join_fields([postal_code]).replace(' ', ""),
            join_fields([city]),
            join_fields([country]),
            join_fields([&self.vat_number]).replace(' ', ""),
        ];
        format!("sluis-{}", hash_json(&json!(identity.map(|field| field.to_lowercase()))))
    }

    pub(crate) fn to_payload(&self) -> Value {
        let mut payload = json!(self.address);
        payload["code"] = self.compute_code().into();
        payload["vat_number"] = json!(self.vat_number);
        payload["email"] = json!(self.email);
        payload
    }
}

/// Replaces each run of whitespace and control characters with one space, and trims the result.
pub(crate) fn normalize_text(text: &str) -> String {
    let words = text.split(|character: char| character.is_whitespace() || character.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

pub(crate) fn normalize_field(field: &Option<String>) -> Option<String> {
    field.as_deref().map(normalize_text).filter(|text| !text.is_empty())
}

fn normalize_address(address: &Address) -> Address {
    Address {
        company: normalize_field(&address.company),
        first_name: normalize_field(&address.first_name),
        last_name: normalize_field(&address.last_name),
        address1: normalize_field(&address.address1),
        address2: normalize_field(&address.address2),
        postal_code: normalize_field(&address.postal_code),
        city: normalize_field(&address.city),
        country: normalize_field(&address.country),
    }
}

fn format_name(address: &Address) -> String {
    join_fields([&address.company, &address.first_name, &address.last_name])
}

fn join_fields<const N: usize>(fields: [&Option<String>; N]) -> String {
    fields.into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(" ")
}
