//! Checks of a mapping against an accounting system, and suggested tables.

use super::builder::{OrderBuilder, create_address, create_mapping, create_tax_key};
use crate::{
    mapping::{SalesMapping, TaxKey},
    order::SaleType,
    setup::{
        catalog::{Account, AccountingCatalog, TaxRate},
        suggestion::{SuggestionTarget, Usage, suggest_tables},
    },
};

fn create_catalog() -> AccountingCatalog {
    let tax_rates = [
        ("1", "21% btw", "21", None, true),
        ("2", "9% btw", "9", None, true),
        ("3", "0% btw", "0", None, true),
        ("4", "Product binnen EU (btw verlegd)", "0", None, true),
        ("5", "Product buiten EU (btw verlegd)", "0", None, true),
        ("6", "Geen btw", "0", None, true),
        ("7", "19% btw Duitsland", "19", Some("DE"), true),
        ("8", "6% btw", "6", None, false),
    ];
    let tax_rates = tax_rates.map(|(id, name, percentage, country, is_active)| TaxRate {
        id: id.into(),
        name: name.into(),
        percentage: percentage.parse().unwrap(),
        country: country.map(Into::into),
        is_active,
    });
    let accounts = [
        ("20", "Omzet", true),
        ("21", "Omzet verzendkosten", true),
        ("30", "Uitstaande cadeaubonnen", false),
        ("31", "Tussenrekening Mollie", false),
        ("32", "Kas", false),
    ];
    let accounts = accounts.map(|(id, name, is_revenue)| Account {
        id: id.into(),
        name: name.into(),
        is_revenue,
    });
    AccountingCatalog { tax_rates: tax_rates.into(), accounts: accounts.into() }
}

fn suggest_toml(shop: &OrderBuilder) -> (String, usize) {
    let mapping = create_mapping();
    let mut usage = Usage::default();
    usage.add_order(&shop.order, &mapping);
    let target =
        SuggestionTarget { mapping: &mapping, orders_endpoint: "shop", books_endpoint: "books" };
    let suggestion = suggest_tables(&target, &usage, &create_catalog());
    (suggestion.toml, suggestion.unmatched_count)
}

#[test]
fn each_wrong_id_is_a_mapping_error() {
    let mut mapping = SalesMapping::new("webshop", "NL", Default::default());
    let rates = [("BE", 0, "3"), ("BE", 21, "1"), ("NL", 6, "8"), ("NL", 9, "1"), ("NL", 21, "1")];
    mapping.tax_rates.extend(
        rates.map(|(country, percentage, id)| (create_tax_key(country, percentage), id.into())),
    );
    mapping.tax_rates.insert(TaxKey::Export, "99".into());
    mapping.accounts.extend([(SaleType::Goods, "20".into()), (SaleType::Tip, "98".into())]);
    mapping.gateways.0.push(create_mapping().gateways.0.remove(0));
    let errors: Vec<_> =
        create_catalog().find_mapping_errors(&mapping).iter().map(ToString::to_string).collect();
    let expected = [
        "vat: BE 21% maps to tax rate 1 (21% btw), which is for NL",
        "vat: NL 6% maps to tax rate 8 (6% btw), which is inactive",
        "vat: NL 9% maps to tax rate 1 (21% btw), which is 21%",
        "vat: export maps to tax rate 99, which does not exist",
        "accounts: tips maps to ledger account 98, which does not exist",
        "gateways: card maps to ledger account card, which does not exist",
    ];
    assert_eq!(errors, expected);
}

#[test]
fn dutch_names_are_matched() {
    let mut shop = OrderBuilder::new();
    shop.order.shipping_address = create_address("DE");
    shop.sell_goods("mug", 3570, 19).add_gateway_payment("Mollie - iDEAL", 2000);
    shop.add_gateway_payment("cash", 1000).add_gateway_payment("paypal", 570);
    let expected = r#"[sales.webshop]
orders = "shop"
books = "books"
start = 2027-01-01T00:00:00+01:00  # older orders were booked before sluis
country = "NL"
oss = true  # the shop has charged DE 19%

[sales.webshop.vat]
DE.19 = "7"  # 19% btw Duitsland
NL.0 = "3"  # 0% btw
NL.9 = "2"  # 9% btw
NL.21 = "1"  # 21% btw
reverse_charge = "4"  # Product binnen EU (btw verlegd)
export = "5"  # Product buiten EU (btw verlegd)
none = "6"  # Geen btw

[sales.webshop.accounts]
goods = "20"  # Omzet
shipping = "21"  # Omzet verzendkosten
gift_cards = "30"  # Uitstaande cadeaubonnen

[sales.webshop.gateways]
"Mollie - iDEAL" = "31"  # Tussenrekening Mollie
cash = "32"  # Kas
# paypal = ""  # UNMATCHED, in 1 order(s): choose from 30 (Uitstaande cadeaubonnen), 31 (Tussenrekening Mollie), 32 (Kas)
"#;
    assert_eq!(suggest_toml(&shop), (expected.into(), 1));
}

#[test]
fn oss_is_not_guessed_from_a_rate_that_the_shop_country_has_too() {
    let mut shop = OrderBuilder::new();
    shop.order.shipping_address = create_address("BE");
    let (toml, unmatched_count) =
        suggest_toml(shop.sell_goods("mug", 3630, 21).add_gateway_payment("cash", 3630));
    assert!(toml.contains("\n# oss =  # UNMATCHED"), "{toml}");
    assert!(
        toml.contains("\n# BE.21 = \"\"  # UNMATCHED, in 1 order(s): choose from 1 (21% btw)\n"),
        "{toml}"
    );
    assert_eq!(unmatched_count, 2);
}
