//! Users, roles, grants, row filters and masks: the document `_tarn/access/rules.json`. Later releases must read it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tarn_table::{Error, ErrorKind, Result};

use super::password::{Verifier, random_text};
use super::{Column, Object, Privilege};

/// The role that every user has.
pub const PUBLIC: &str = "public";
const MAX_NAME_BYTES: usize = 128;

/// A field that is not known could be a restriction, so it is refused.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Rules {
    pub(super) revision: u64,
    pub users: BTreeMap<String, User>,
    /// With the users and roles that have each.
    pub roles: BTreeMap<String, BTreeSet<String>>,
    pub grants: Vec<Grant>,
    /// Oldest first.
    pub policies: Vec<RowPolicy>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct User {
    pub(super) id: String,
    /// Of its password and its tokens alike, since SCRAM names the salt before it learns which of them it is given.
    pub(super) salt: String,
    pub(super) iterations: u32,
    pub(super) password: Option<Verifier>,
    pub tokens: Vec<Token>,
    pub quota: Quota,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Token {
    pub name: String,
    pub expires_millis: i64,
    pub(super) digest: String,
    pub(super) verifier: Verifier,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Quota {
    pub queries: Option<usize>,
    pub memory_bytes: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Grant {
    pub grantee: String,
    pub privilege: Privilege,
    pub object: Object,
    pub column: Option<Column>,
}

/// A row filter, or a column's mask.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RowPolicy {
    pub name: String,
    pub table: Object,
    /// `None` for a row filter.
    pub masked: Option<Column>,
    pub to: Vec<String>,
    pub except: Vec<String>,
    pub expression: String,
    /// The columns that the expression names.
    pub uses: Vec<Column>,
}

impl User {
    pub fn has_password(&self) -> bool {
        self.password.is_some()
    }
}

impl Grant {
    pub fn new(grantee: &str, privilege: Privilege, object: Object, column: Option<Column>) -> Self {
        Self { grantee: grantee.to_lowercase(), privilege, object, column }
    }
}

impl RowPolicy {
    pub fn kind(&self) -> &'static str {
        if self.masked.is_some() { "mask" } else { "row filter" }
    }
}

pub(super) fn checked_name(what: &str, name: &str) -> Result<String> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len())
        || name.trim() != name
        || name.contains(|c: char| c.is_control() || c == ':')
    {
        return Err(Error::invalid(format!("'{}' cannot be the name of a {what}", name.escape_debug()))
            .with_help(format!("use 1 to {MAX_NAME_BYTES} bytes, without : or spaces at the ends")));
    }
    Ok(name.to_lowercase())
}

fn missing<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    Error::new(ErrorKind::NotFound, format!("{what} {name} does not exist"))
        .with_suggestion(name, known.map(String::as_str))
}

impl Rules {
    pub fn user(&mut self, name: &str) -> Result<&mut User> {
        let name = name.to_lowercase();
        if !self.users.contains_key(&name) {
            return Err(missing("user", &name, self.users.keys()));
        }
        Ok(self.users.get_mut(&name).expect("it was just found"))
    }

    /// A user's or a role's name, as it is stored.
    pub fn grantee(&self, name: &str) -> Result<String> {
        let name = name.to_lowercase();
        match name == PUBLIC || self.users.contains_key(&name) || self.roles.contains_key(&name) {
            true => Ok(name),
            false => Err(missing("user or role", &name, self.users.keys().chain(self.roles.keys()))),
        }
    }

    /// The name itself, `public`, and each role that it has, itself or through other roles.
    pub fn grantees_of(&self, name: &str) -> BTreeSet<String> {
        let mut found = BTreeSet::from([name.to_lowercase(), PUBLIC.into()]);
        while let Some((role, _)) =
            self.roles.iter().find(|(role, members)| !found.contains(*role) && !members.is_disjoint(&found))
        {
            found.insert(role.clone());
        }
        found
    }

    pub fn is_administrator(&self, name: &str) -> bool {
        let grantees = self.grantees_of(name);
        self.grants
            .iter()
            .any(|grant| grant.privilege == Privilege::Admin && grantees.contains(&grant.grantee))
    }

    fn vacant(&self, what: &str, name: &str) -> Result<String> {
        let name = checked_name(what, name)?;
        match self.grantee(&name) {
            Ok(_) => {
                let what = if self.users.contains_key(&name) { "user" } else { "role" };
                Err(Error::new(ErrorKind::AlreadyExists, format!("{what} {name} already exists")))
            }
            Err(_) => Ok(name),
        }
    }

    pub fn create_user(&mut self, name: &str) -> Result<&mut User> {
        let user = User {
            id: random_text::<12>(),
            salt: random_text::<16>(),
            iterations: Verifier::ITERATIONS,
            ..User::default()
        };
        Ok(self.users.entry(self.vacant("user", name)?).or_insert(user))
    }

    pub fn create_role(&mut self, name: &str) -> Result<()> {
        self.roles.insert(self.vacant("role", name)?, BTreeSet::new());
        Ok(())
    }

    pub fn drop_user(&mut self, name: &str) -> Result<()> {
        self.user(name)?;
        self.forget(&name.to_lowercase());
        Ok(())
    }

    pub fn drop_role(&mut self, name: &str) -> Result<()> {
        let name = name.to_lowercase();
        self.members(&name)?;
        if let Some(policy) = self.policies.iter().find(|policy| policy.to.contains(&name)) {
            return Err(Error::invalid(format!(
                "the {} {} on {} holds for {name}",
                policy.kind(),
                policy.name,
                policy.table
            ))
            .with_help("drop or replace that first, since the role's members would lose it"));
        }
        self.forget(&name);
        Ok(())
    }

    fn forget(&mut self, name: &str) {
        self.users.remove(name);
        self.roles.remove(name);
        self.roles.values_mut().for_each(|members| _ = members.remove(name));
        self.grants.retain(|grant| grant.grantee != name);
        for names in self.policies.iter_mut().flat_map(|policy| [&mut policy.to, &mut policy.except]) {
            names.retain(|other| other != name);
        }
    }

    pub fn members(&mut self, role: &str) -> Result<&mut BTreeSet<String>> {
        let role = role.to_lowercase();
        if !self.roles.contains_key(&role) {
            return Err(missing("role", &role, self.roles.keys()));
        }
        Ok(self.roles.get_mut(&role).expect("it was just found"))
    }

    pub fn grant(&mut self, grant: Grant) -> Result<()> {
        self.grantee(&grant.grantee)?;
        if !self.grants.contains(&grant) {
            self.grants.push(grant);
        }
        Ok(())
    }

    /// With no column, it takes those on columns too. Says whether there was any.
    pub fn revoke(&mut self, grant: &Grant) -> Result<bool> {
        self.grantee(&grant.grantee)?;
        let count = self.grants.len();
        self.grants.retain(|held| {
            (&held.grantee, held.privilege, &held.object) != (&grant.grantee, grant.privilege, &grant.object)
                || grant
                    .column
                    .as_ref()
                    .is_some_and(|column| !held.column.as_ref().is_some_and(|held| held.is_like(column)))
        });
        Ok(self.grants.len() < count)
    }

    fn policy(&self, name: &str, table: &Object, is_mask: bool) -> Option<usize> {
        let name = name.to_lowercase();
        self.policies.iter().position(|policy| {
            policy.name == name && policy.table == *table && policy.masked.is_some() == is_mask
        })
    }

    pub fn create_policy(&mut self, mut policy: RowPolicy, replace: bool) -> Result<()> {
        policy.name = checked_name(policy.kind(), &policy.name)?;
        for name in policy.to.iter_mut().chain(&mut policy.except) {
            *name = self.grantee(name)?;
        }
        match self.policy(&policy.name, &policy.table, policy.masked.is_some()) {
            Some(at) if replace => self.policies[at] = policy,
            Some(_) => {
                let cause = format!("{} already has the {} {}", policy.table, policy.kind(), policy.name);
                return Err(Error::new(ErrorKind::AlreadyExists, cause).with_help("use CREATE OR REPLACE"));
            }
            None => self.policies.push(policy),
        }
        Ok(())
    }

    pub fn drop_policy(&mut self, name: &str, table: &Object, is_mask: bool) -> Result<()> {
        let kind = if is_mask { "mask" } else { "row filter" };
        let at = self
            .policy(name, table, is_mask)
            .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("{table} has no {kind} {name}")))?;
        self.policies.remove(at);
        Ok(())
    }

    /// For tables of these names whose columns may have other ids.
    pub(super) fn unbind_columns(&mut self, within: &Object) {
        let policies = self.policies.iter_mut().filter(|policy| within.holds(&policy.table));
        let of_policies = policies.flat_map(|policy| policy.masked.iter_mut().chain(&mut policy.uses));
        let of_grants = self
            .grants
            .iter_mut()
            .filter(|grant| within.holds(&grant.object))
            .flat_map(|grant| &mut grant.column);
        of_policies.chain(of_grants).for_each(|column| column.id = None);
    }
}
