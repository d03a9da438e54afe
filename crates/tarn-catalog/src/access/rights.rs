//! What the rules give one user, arranged to be asked quickly.

use std::collections::{HashMap, HashSet};

use super::{Grant, Object, Privilege, Quota, RowPolicy, Rules};

/// The default is that of a user who has been dropped.
#[derive(Default)]
pub(super) struct Rights {
    pub(super) is_administrator: bool,
    pub(super) quota: Quota,
    on_server: HashSet<Privilege>,
    on_data: HashMap<Object, Vec<Grant>>,
    /// Those in which some table has a grant.
    databases: HashSet<Object>,
    policies: HashMap<Object, Vec<RowPolicy>>,
}

impl Rights {
    pub(super) fn of(rules: &Rules, name: &str) -> Self {
        let (grantees, mut rights) = (rules.grantees_of(name), Self::default());
        rights.quota = rules.users.get(name).map(|user| user.quota).unwrap_or_default();
        for grant in rules.grants.iter().filter(|grant| grantees.contains(&grant.grantee)) {
            if Privilege::ON_SERVER.contains(&grant.privilege) {
                rights.on_server.insert(grant.privilege);
            } else {
                rights.databases.extend(grant.object.parent().filter(|_| grant.object.table.is_some()));
                rights.on_data.entry(grant.object.clone()).or_default().push(grant.clone());
            }
        }
        rights.is_administrator = rights.on_server.contains(&Privilege::Admin);
        let has_any = |names: &[String]| names.iter().any(|name| grantees.contains(name));
        for policy in rules.policies.iter().filter(|policy| has_any(&policy.to) && !has_any(&policy.except)) {
            rights.policies.entry(policy.table.clone()).or_default().push(policy.clone());
        }
        rights
    }

    /// Those on the object, its columns, and what it lies in.
    pub(super) fn grants(&self, object: &Object) -> impl Iterator<Item = &Grant> {
        std::iter::successors(Some(object.clone()), Object::parent)
            .filter_map(|object| self.on_data.get(&object))
            .flatten()
    }

    /// On all of the object.
    pub(super) fn has(&self, privilege: Privilege, object: &Object) -> bool {
        self.on_server.contains(&privilege)
            || self.grants(object).any(|grant| grant.privilege == privilege && grant.column.is_none())
    }

    /// Whether its name and its definition may be known.
    pub(super) fn sees(&self, object: &Object) -> bool {
        self.databases.contains(object) || self.grants(object).next().is_some()
    }

    pub(super) fn policies(&self, table: &Object) -> &[RowPolicy] {
        self.policies.get(table).map_or(&[], Vec::as_slice)
    }

    pub(super) fn row_filter(&self, table: &Object) -> Option<&RowPolicy> {
        self.policies(table).iter().chain(self.of_history(table)).find(|policy| policy.masked.is_none())
    }

    /// One on another table, whose rows Tarn also keeps in this one.
    pub(super) fn policy_behind(&self, table: &Object) -> Option<&RowPolicy> {
        let name = table.table.as_deref()?;
        if name.ends_with(super::QUARANTINE_SUFFIX) {
            // A database's job has one quarantine for all its tables.
            return self.policies.values().flatten().find(|policy| policy.table.database == table.database);
        }
        self.of_history(table).first()
    }

    /// Those on the history table whose changes this would be.
    fn of_history(&self, table: &Object) -> &[RowPolicy] {
        let name = table.table.as_deref().and_then(|name| name.strip_suffix("_changes"));
        name.map_or(&[], |name| self.policies(&Object { table: Some(name.into()), ..table.clone() }))
    }
}
