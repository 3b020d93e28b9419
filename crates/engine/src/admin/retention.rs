//! Commands that erase personal data and export the audit log.

use sluis_core::{
    review::roles::{Role, STAFF_ROLES},
    value::{text::quote_shell_argument, time::Window},
};

use super::{Admin, AdminError};

impl Admin<'_> {
    /// Returns the number of actions and records whose payloads were erased.
    pub async fn erase_business_key(
        &self,
        business_key: &str,
        reason: &str,
    ) -> Result<u64, AdminError> {
        self.require_role(&[Role::Technical])?;
        match self.store.erase_business_key(business_key, &self.principal.name, reason).await? {
            Ok(0) => Err(AdminError::NotFound(format!(
                "nothing is left to erase of {}",
                quote_shell_argument(business_key)
            ))),
            Ok(erased_count) => Ok(erased_count),
            Err(open_count) => Err(AdminError::Conflict(format!(
                "nothing was erased, since {open_count} item(s) with this key are still open"
            ))),
        }
    }

    /// Passes each line of the log in `window` to `write_line`, until that returns `false`.
    pub async fn export_audit_log(
        &self,
        window: Window,
        write_line: impl FnMut(&str) -> bool,
    ) -> Result<(), AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(self.store.export_audit_log(window, write_line).await?)
    }
}
