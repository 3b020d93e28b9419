//! Writes the `[sales]` tables that fit a shop's recent orders and an accounting system's ids.

use std::collections::{BTreeMap, BTreeSet};

use sluis_core::value::text::escape_control_characters;

use super::catalog::{Account, AccountingCatalog, TaxRate};
use crate::{
    mapping::{ACCOUNT_KEYS, SPECIAL_TAX_KEYS, SalesMapping, TaxKey, format_key},
    order::{Order, SaleType},
    segmentation::{split_order, tax::is_in_eu},
    state::{OrderState, StepActions},
};

/// Marks a line that a reviewer must complete.
pub const UNMATCHED: &str = "UNMATCHED";
const MAX_CANDIDATES: usize = 12;

/// Words in the names of tax rates, in Dutch and English. The first match applies, since the name
/// of an export rate can also have "verlegd".
const TAX_RATE_KEYWORDS: [(TaxKey, &[&str]); 3] = [
    (
        TaxKey::Export,
        &["export", "buiten eu", "buiten de eu", "uitvoer", "outside the eu", "outside eu"],
    ),
    (TaxKey::ReverseCharge, &["verlegd", "reverse", "binnen eu", "binnen de eu", "icp", "intra"]),
    (
        TaxKey::OutsideVat,
        &["geen btw", "zonder btw", "buiten btw", "no vat", "none", "out of scope"],
    ),
];
/// Words in the names of ledger accounts.
const ACCOUNT_KEYWORDS: [(SaleType, &[&str]); 6] = [
    (SaleType::Goods, &["goods", "goederen", "product", "omzet", "revenue", "sales"]),
    (SaleType::Shipping, &["shipping", "verzend", "porto"]),
    (SaleType::GiftCard, &["gift", "cadeau", "kado"]),
    (SaleType::Tip, &["tips", "fooi"]),
    (SaleType::Duty, &["duties", "invoerrecht"]),
    (SaleType::Fee, &["fees", "toeslag", "retourkosten"]),
];
/// Dutch account names for the gateways that have no brand name.
const GATEWAY_KEYWORDS: [(&str, &[&str]); 3] = [
    ("cash", &["kas", "contant"]),
    ("gift", &["cadeau", "kado"]),
    ("bank", &["overboeking", "overschrijving"]),
];

/// The values that a shop's orders need a mapping for, each with its number of orders.
#[derive(Debug, Default)]
pub struct Usage {
    pub order_count: u64,
    tax_keys: BTreeMap<TaxKey, u64>,
    sale_types: BTreeMap<SaleType, u64>,
    gateways: BTreeMap<String, u64>,
}

pub struct Suggestion {
    pub toml: String,
    pub unmatched_count: usize,
}

/// The keys of the table itself, apart from those of its mapping.
pub struct SuggestionTarget<'a> {
    pub mapping: &'a SalesMapping,
    pub orders_endpoint: &'a str,
    pub books_endpoint: &'a str,
}

impl Usage {
    /// `mapping` supplies the shop's country, and must have `is_oss`, so that no country is hidden.
    pub fn add_order(&mut self, order: &Order, mapping: &SalesMapping) {
        if order.is_test {
            return;
        }
        self.order_count += 1;
        let state = OrderState::default();
        let segments = split_order(order, mapping, &state, &StepActions::new()).segments;
        let lines =
            segments.iter().flat_map(|segment| &segment.lines).filter(|line| !line.gross.is_zero());
        let payments = order.transactions.iter().filter(|transaction| transaction.moves_money());
        count_once(&mut self.tax_keys, lines.clone().map(|line| line.bucket.tax_key.clone()));
        count_once(&mut self.sale_types, lines.map(|line| line.get_sale_type()));
        count_once(&mut self.gateways, payments.map(|transaction| transaction.gateway.clone()));
    }
}

pub fn suggest_tables(
    target: &SuggestionTarget,
    usage: &Usage,
    catalog: &AccountingCatalog,
) -> Suggestion {
    let mut writer = TableWriter { target, usage, catalog, lines: Vec::new(), unmatched_count: 0 };
    writer.write_settings();
    writer.write_tax_rates();
    writer.write_accounts();
    writer.write_gateways();
    Suggestion { toml: writer.lines.join("\n") + "\n", unmatched_count: writer.unmatched_count }
}

struct TableWriter<'a> {
    target: &'a SuggestionTarget<'a>,
    usage: &'a Usage,
    catalog: &'a AccountingCatalog,
    lines: Vec<String>,
    unmatched_count: usize,
}

/// An id and its name.
type Candidate<'a> = (&'a str, &'a str);

impl<'a> TableWriter<'a> {
    fn write_settings(&mut self) {
        let SuggestionTarget { mapping, orders_endpoint, books_endpoint } = self.target;
        self.lines.extend([
            format!("[sales.{}]", format_key(&mapping.name)),
            format!("orders = {orders_endpoint:?}"),
            format!("books = {books_endpoint:?}"),
            format!(
                "start = {}  # older orders were booked before sluis",
                mapping.time_zone.format_with_offset(mapping.start)
            ),
            format!("country = {:?}", mapping.country),
        ]);
        // Only a percentage that the shop's own country lacks shows whose VAT was charged.
        let is_foreign_rate = |key: &&TaxKey| match key {
            TaxKey::Rate { country, percentage } => {
                let own_key =
                    TaxKey::Rate { country: mapping.country.clone(), percentage: *percentage };
                percentage.is_positive()
                    && *country != mapping.country
                    && is_in_eu(country)
                    && self.match_tax_rates(&own_key).is_empty()
            }
            _ => false,
        };
        match self.usage.tax_keys.keys().find(is_foreign_rate) {
            Some(key) => self.lines.push(format!("oss = true  # the shop has charged {key}")),
            None => {
                self.unmatched_count += 1;
                self.lines.push(format!(
                    "# oss =  # {UNMATCHED}: true if EU consumers pay their own country's VAT (One Stop Shop), else false"
                ));
            }
        }
    }

    fn write_tax_rates(&mut self) {
        self.write_header("vat");
        let home_country = &self.target.mapping.country;
        let catalog_keys = self.list_active_rates().map(|rate| TaxKey::Rate {
            country: rate.country.as_ref().unwrap_or(home_country).clone(),
            percentage: rate.percentage,
        });
        let special_keys = SPECIAL_TAX_KEYS.map(|(_, key)| key);
        let keys: BTreeSet<_> =
            self.usage.tax_keys.keys().cloned().chain(catalog_keys).chain(special_keys).collect();
        for key in keys {
            let name = match &key {
                TaxKey::Rate { country, percentage } => {
                    format!("{}.{}", format_key(country), format_key(&percentage.to_string()))
                }
                special => special.to_string(),
            };
            let same_percentage =
                self.list_active_rates().filter(|rate| rate.percentage == key.get_percentage());
            let alternatives: Vec<_> =
                same_percentage.map(|rate| (&*rate.id, &*rate.name)).collect();
            self.write_entry(
                &name,
                &self.match_tax_rates(&key),
                &alternatives,
                self.usage.tax_keys.get(&key),
            );
        }
    }

    fn write_accounts(&mut self) {
        self.write_header("accounts");
        let revenue_accounts = self.list_accounts(|account| account.is_revenue);
        for (name, sale_type) in ACCOUNT_KEYS {
            let order_count = match sale_type {
                SaleType::Goods => Some(&self.usage.order_count),
                _ => self.usage.sale_types.get(&sale_type),
            };
            let alternatives = match sale_type {
                SaleType::GiftCard => self.list_accounts(|account| !account.is_revenue),
                _ => revenue_accounts.clone(),
            };
            self.write_entry(name, &self.match_accounts(sale_type), &alternatives, order_count);
        }
    }

    fn write_gateways(&mut self) {
        self.write_header("gateways");
        let balance_accounts = self.list_accounts(|account| !account.is_revenue);
        for (gateway, order_count) in &self.usage.gateways {
            let lowercase = gateway.to_lowercase();
            let brand = lowercase
                .split(|character: char| !character.is_alphanumeric())
                .next()
                .unwrap_or_default();
            let synonyms = GATEWAY_KEYWORDS
                .iter()
                .filter(|(word, _)| *word == brand)
                .flat_map(|(_, words)| *words);
            let keywords: Vec<_> =
                synonyms.copied().chain([brand]).filter(|word| !word.is_empty()).collect();
            let matches = self.list_accounts(|account| {
                !account.is_revenue && has_keyword(&account.name, &keywords)
            });
            self.write_entry(&format_key(gateway), &matches, &balance_accounts, Some(order_count));
        }
    }

    fn write_header(&mut self, table: &str) {
        self.lines.push(format!("\n[sales.{}.{table}]", format_key(&self.target.mapping.name)));
    }

    /// Writes the id if exactly one matches. Otherwise it marks the key, if an order needs it.
    fn write_entry(
        &mut self,
        key: &str,
        matches: &[Candidate],
        alternatives: &[Candidate],
        order_count: Option<&u64>,
    ) {
        if let [(id, name)] = matches {
            return self.lines.push(format!(
                "{key} = {}  # {}",
                serde_json::Value::from(*id),
                escape_control_characters(name)
            ));
        }
        let Some(order_count) = order_count else { return };
        let candidates = if matches.is_empty() { alternatives } else { matches };
        let names = candidates
            .iter()
            .take(MAX_CANDIDATES)
            .map(|(id, name)| escape_control_characters(&format!("{id} ({name})")));
        let advice = match names.collect::<Vec<_>>().join(", ") {
            names if names.is_empty() => "create it in the accounting system".into(),
            names if candidates.len() > MAX_CANDIDATES => format!("choose from {names}, …"),
            names => format!("choose from {names}"),
        };
        self.unmatched_count += 1;
        self.lines
            .push(format!("# {key} = \"\"  # {UNMATCHED}, in {order_count} order(s): {advice}"));
    }

    fn match_tax_rates(&self, key: &TaxKey) -> Vec<Candidate<'a>> {
        let find_special_key = |rate: &TaxRate| {
            let keywords = TAX_RATE_KEYWORDS.into_iter().filter(|_| !rate.percentage.is_positive());
            keywords
                .filter(|(_, keywords)| has_keyword(&rate.name, keywords))
                .map(|(key, _)| key)
                .next()
        };
        let get_key = |rate: &TaxRate| {
            let country = rate.country.as_ref().unwrap_or(&self.target.mapping.country).clone();
            find_special_key(rate).unwrap_or(TaxKey::Rate { country, percentage: rate.percentage })
        };
        self.list_active_rates()
            .filter(|rate| get_key(rate) == *key)
            .map(|rate| (&*rate.id, &*rate.name))
            .collect()
    }

    /// A name that fits another type too, such as "Omzet verzendkosten", is no match for goods.
    /// The first keyword that any account has decides.
    fn match_accounts(&self, sale_type: SaleType) -> Vec<Candidate<'a>> {
        let (own, others): (Vec<_>, Vec<_>) =
            ACCOUNT_KEYWORDS.iter().partition(|(other, _)| *other == sale_type);
        let is_eligible = |account: &Account| match sale_type {
            SaleType::Goods => {
                account.is_revenue
                    && !others.iter().any(|(_, keywords)| has_keyword(&account.name, keywords))
            }
            SaleType::Shipping | SaleType::Fee => account.is_revenue,
            _ => true,
        };
        (own.iter().flat_map(|(_, keywords)| *keywords))
            .map(|keyword| {
                self.list_accounts(|account| {
                    is_eligible(account) && has_keyword(&account.name, &[keyword])
                })
            })
            .find(|matches| !matches.is_empty())
            .unwrap_or_default()
    }

    fn list_active_rates(&self) -> impl Iterator<Item = &'a TaxRate> + use<'a> {
        self.catalog.tax_rates.iter().filter(|rate| rate.is_active)
    }

    fn list_accounts(&self, predicate: impl Fn(&Account) -> bool) -> Vec<Candidate<'a>> {
        let accounts = self.catalog.accounts.iter().filter(|account| predicate(account));
        accounts.map(|account| (&*account.id, &*account.name)).collect()
    }
}

/// Whether a word of `name` starts with one of `keywords`.
fn has_keyword(name: &str, keywords: &[&str]) -> bool {
    let words = name.to_lowercase().replace(|character: char| !character.is_alphanumeric(), " ");
    keywords.iter().any(|keyword| format!(" {words}").contains(&format!(" {keyword}")))
}

fn count_once<K: Ord>(counts: &mut BTreeMap<K, u64>, keys: impl Iterator<Item = K>) {
    keys.collect::<BTreeSet<_>>().into_iter().for_each(|key| *counts.entry(key).or_default() += 1);
}
