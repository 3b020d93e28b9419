//! The tax rates and ledger accounts of an accounting system, and a check of a mapping against them.

use serde::Deserialize;
use sluis_core::value::time::Date;

use crate::{
    amount::Percentage,
    mapping::{SalesMapping, TaxKey},
};

#[derive(Clone, Debug, Default)]
pub struct AccountingCatalog {
    pub tax_rates: Vec<TaxRate>,
    pub accounts: Vec<Account>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaxRate {
    pub id: String,
    pub name: String,
    pub percentage: Percentage,
    /// `None` for a rate of the administration's own country.
    pub country: Option<String>,
    pub is_active: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Account {
    pub id: String,
    pub name: String,
    pub is_revenue: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Administration {
    pub country: String,
    /// The last day on which nothing can be booked any more.
    pub locked_until: Option<Date>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MappingError {
    #[error("vat: {key} maps to tax rate {id}, which does not exist")]
    UnknownTaxRate { key: TaxKey, id: String },
    #[error("vat: {key} maps to tax rate {id} ({name}), which is inactive")]
    InactiveTaxRate { key: TaxKey, id: String, name: String },
    #[error("vat: {key} maps to tax rate {id} ({name}), which is {percentage}%")]
    WrongPercentage { key: TaxKey, id: String, name: String, percentage: Percentage },
    #[error("vat: {key} maps to tax rate {id} ({name}), which is for {country}")]
    WrongCountry { key: TaxKey, id: String, name: String, country: String },
    #[error("{table}: {key} maps to ledger account {id}, which does not exist")]
    UnknownAccount { table: &'static str, key: String, id: String },
}

impl AccountingCatalog {
    pub fn find_mapping_errors(&self, mapping: &SalesMapping) -> Vec<MappingError> {
        let revenue_accounts =
            mapping.list_revenue_accounts().map(|(key, id)| ("accounts", key, id));
        let clearing_accounts = (mapping.gateways.0.iter())
            .map(|(pattern, gateway)| ("gateways", pattern.as_str(), &gateway.account_id));
        let account_errors = (revenue_accounts.chain(clearing_accounts))
            .filter(|(_, _, id)| self.accounts.iter().all(|account| account.id != **id))
            .map(|(table, key, id)| MappingError::UnknownAccount {
                table,
                key: key.into(),
                id: id.clone(),
            });
        let tax_errors = mapping
            .tax_rates
            .iter()
            .filter_map(|(key, id)| self.check_tax_rate(key, id, mapping).err());
        tax_errors.chain(account_errors).collect()
    }

    fn check_tax_rate(
        &self,
        key: &TaxKey,
        id: &str,
        mapping: &SalesMapping,
    ) -> Result<(), MappingError> {
        let (key, id) = (key.clone(), id.to_owned());
        let Some(rate) = self.tax_rates.iter().find(|rate| rate.id == id) else {
            return Err(MappingError::UnknownTaxRate { key, id });
        };
        let (name, percentage) = (rate.name.clone(), rate.percentage);
        let country = rate.country.clone().unwrap_or(mapping.country.clone());
        // One rate of 0% can serve several countries, since no tax is owed to any of them.
        let is_other_country =
            matches!(&key, TaxKey::Rate { country: expected, .. } if *expected != country);
        if percentage != key.get_percentage() {
            Err(MappingError::WrongPercentage { key, id, name, percentage })
        } else if is_other_country && percentage.is_positive() {
            Err(MappingError::WrongCountry { key, id, name, country })
        } else if !rate.is_active {
            Err(MappingError::InactiveTaxRate { key, id, name })
        } else {
            Ok(())
        }
    }
}
