//! Principals, their roles and their permissions.

use strum::VariantArray;

use crate::{
    contract::{Operation, release::Effect},
    named_enum,
};

named_enum! {
    #[derive(VariantArray)]
    pub enum Role { Finance, Operations, Technical, Producer, Viewer }
}

/// The roles that may read more than the ledger's rows.
pub const STAFF_ROLES: [Role; 4] = [Role::Finance, Role::Operations, Role::Technical, Role::Viewer];
pub const DECIDER_ROLES: [Role; 3] = [Role::Finance, Role::Operations, Role::Technical];

#[derive(Clone, Debug)]
pub struct Principal {
    pub name: String,
    pub roles: Vec<Role>,
    /// Whether `name` comes from a personal token, so that two different names are two different
    /// users.
    pub is_authenticated: bool,
}

/// The principal has none of `allowed_roles`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("this needs the role {}", allowed_roles.iter().map(<&str>::from).collect::<Vec<_>>().join(" or "))]
pub struct MissingRole {
    pub allowed_roles: Vec<Role>,
}

impl Principal {
    /// Creates the principal for a user who has the database credentials or can signal the daemon,
    /// and therefore has full access.
    pub fn with_every_role(name: impl Into<String>) -> Self {
        Self { name: name.into(), roles: Role::VARIANTS.into(), is_authenticated: false }
    }

    pub fn require_any_role(&self, roles: &[Role]) -> Result<(), MissingRole> {
        if roles.iter().any(|role| self.roles.contains(role)) {
            return Ok(());
        }
        let mut allowed_roles = roles.to_vec();
        allowed_roles.dedup();
        Err(MissingRole { allowed_roles })
    }
}

/// Returns the role responsible for `owner`. An owner that does not name a deciding role, such as
/// an individual, maps to Operations.
pub fn get_owner_role(owner: &str) -> Role {
    let can_decide = |role: &Role| !matches!(role, Role::Producer | Role::Viewer);
    owner.parse().ok().filter(can_decide).unwrap_or(Role::Operations)
}

impl Operation {
    /// Returns the role that may decide on an action of `owner`. Money and invoice effects always
    /// require Finance, whatever owner the caller sets.
    pub fn get_decider_role(&self, owner: &str) -> Role {
        match self.effect {
            Some(Effect::Money | Effect::Invoice) => Role::Finance,
            _ => get_owner_role(owner),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_role_lists_allowed_roles() {
        let viewer = Principal { roles: vec![Role::Viewer], ..Principal::with_every_role("ann") };
        let error =
            viewer.require_any_role(&[Role::Finance, Role::Finance, Role::Technical]).unwrap_err();
        assert_eq!(error.allowed_roles, [Role::Finance, Role::Technical]);
        assert_eq!(error.to_string(), "this needs the role finance or technical");
    }
}
