//! An administrator's changes to users, roles and grants.

use tarn_catalog::{Catalog, Column, Grant, Object, Privilege, Rules};
use tarn_service::Jobs;
use tarn_table::{Error, ErrorKind, Result, Table, parse_size};

use crate::command::{done, unless};
use crate::parse::{RuleChange, Target};
use crate::{Outcome, Session};

impl RuleChange {
    pub(super) async fn run(self, session: &mut Session, catalog: Catalog) -> Result<Outcome> {
        // Before any name is looked up.
        catalog.require(Privilege::Admin)?;
        let kind = |is_role| if is_role { "role" } else { "user" };
        match self {
            Self::CreateUser { name, password, is_administrator, if_absent } => {
                let message = format!("Created user {name}");
                let created = catalog.change_rules(move |rules| {
                    rules.create_user(&name)?.set_password(password.as_deref())?;
                    if is_administrator {
                        rules.grant(Grant::new(&name, Privilege::Admin, Object::WAREHOUSE, None))?;
                    }
                    Ok(rules.users.len() == 1 && !rules.is_administrator(&name))
                });
                let created = created.await.inspect(|is_alone| {
                    let warning = "a server now asks for a login, and no user is an administrator; tarn sql -w can GRANT ADMIN";
                    session.warnings.extend(is_alone.then(|| warning.into()));
                });
                unless(if_absent, ErrorKind::AlreadyExists, created.map(|_| done(message)))
            }
            Self::SetQuotas(name, quotas) => {
                let message = format!("Altered user {name}");
                catalog
                    .change_rules(move |rules| {
                        quotas
                            .iter()
                            .try_for_each(|(key, value)| set_quota(rules, &name, key, value.as_deref()))
                    })
                    .await?;
                Ok(done(message))
            }
            Self::CreateRole { name, if_absent } => {
                let message = format!("Created role {name}");
                unless(
                    if_absent,
                    ErrorKind::AlreadyExists,
                    catalog.change_rules(move |rules| rules.create_role(&name)).await.map(|()| done(message)),
                )
            }
            Self::Drop { name, is_role, if_present } => {
                let (message, owner) =
                    (format!("Dropped {} {name}", kind(is_role)), catalog.principal_named(&name).await.ok());
                let mut owned = Jobs::new(&catalog).list().await?;
                owned.retain(|job| Some(&job.owner) == owner.as_ref());
                let dropped = catalog
                    .change_rules(
                        move |rules| if is_role { rules.drop_role(&name) } else { rules.drop_user(&name) },
                    )
                    .await;
                if dropped.is_ok() {
                    session.warnings.extend(owned.iter().map(|job| {
                        format!(
                            "job {0} cannot run until ALTER JOB '{0}' OWNER TO names another user",
                            job.name
                        )
                    }));
                }
                unless(if_present, ErrorKind::NotFound, dropped.map(|()| done(message)))
            }
            Self::Roles { roles, members, is_grant } => {
                let change = catalog.change_rules(move |rules| {
                    let mut warnings = Vec::new();
                    for (role, member) in
                        roles.iter().flat_map(|role| members.iter().map(move |member| (role, member)))
                    {
                        let member = rules.grantee(member)?;
                        if is_grant {
                            rules.members(role)?.insert(member);
                            continue;
                        }
                        let had_it = rules.members(role)?.remove(&member);
                        if rules.grantees_of(&member).contains(&role.to_lowercase()) {
                            warnings.push(format!("{member} still has the role {role} through another"));
                        } else if !had_it {
                            warnings.push(format!("{member} did not have the role {role}"));
                        }
                    }
                    Ok(warnings)
                });
                session.warnings.extend(change.await?);
                Ok(done(if is_grant { "Granted" } else { "Revoked" }.into()))
            }
            Self::Privileges { privileges, on, grantees, is_grant } => {
                let grants = grants(session, &privileges, &on, &grantees, is_grant).await?;
                let change = catalog.change_rules(move |rules| match is_grant {
                    true => grants.into_iter().try_for_each(|grant| rules.grant(grant)).map(|()| Vec::new()),
                    false => revoke(rules, &grants),
                });
                session.warnings.extend(change.await?);
                Ok(done(if is_grant { "Granted" } else { "Revoked" }.into()))
            }
            Self::CreatePolicy { policy, replace } => {
                let policy = session.checked_policy(policy).await?;
                let message = format!("Created {} {} on {}", policy.kind(), policy.name, policy.table);
                catalog
                    .change_rules(move |rules| rules.create_policy(policy, replace))
                    .await
                    .map(|()| done(message))
            }
            Self::DropPolicy { name, table, is_mask, if_present } => {
                let (table, message) = (
                    Object::from(&session.table_name(&table)?),
                    format!("Dropped {} {name}", if is_mask { "mask" } else { "row filter" }),
                );
                let dropped =
                    catalog.change_rules(move |rules| rules.drop_policy(&name, &table, is_mask)).await;
                unless(if_present, ErrorKind::NotFound, dropped.map(|()| done(message)))
            }
        }
    }
}

fn set_quota(rules: &mut Rules, user: &str, key: &str, value: Option<&str>) -> Result<()> {
    const KEYS: [&str; 2] = ["max-queries", "max-memory"];
    let quota = &mut rules.user(user)?.quota;
    let (slot, parse, wanted): (_, fn(&str) -> Option<usize>, _) =
        match key.to_lowercase().replace('_', "-").as_str() {
            "max-queries" => {
                (&mut quota.queries, |text| text.parse().ok().filter(|count| *count > 0), "a count from 1 up")
            }
            "max-memory" => (
                &mut quota.memory_bytes,
                |text| parse_size(text).filter(|size| *size >= 1 << 20),
                "a size of 1MB or more",
            ),
            _ => {
                return Err(Error::invalid(format!("a user has no setting '{key}'"))
                    .with_help(format!("there are {}", KEYS.join(" and "))));
            }
        };
    let refuse =
        |text| Error::invalid(format!("'{key}' cannot be '{text}'")).with_help(format!("give {wanted}"));
    *slot = value.map(|text| parse(text).ok_or_else(|| refuse(text))).transpose()?;
    Ok(())
}

impl Session {
    pub(super) fn object(&self, target: &Target) -> Result<Object> {
        Ok(match target {
            Target::Warehouse => Object::WAREHOUSE,
            Target::Database(name) => Object::database(name),
            Target::Table(name) => (&self.table_name(name)?).into(),
        })
    }
}

pub(super) fn column_of(table: &Table, name: &str) -> Result<Column> {
    Ok((&table.schema().fields[table.column(name)?]).into())
}

/// What is granted must exist, so that a misspelt name is noticed. What is revoked need not.
async fn grants(
    session: &Session,
    privileges: &[(Privilege, Vec<String>)],
    on: &Target,
    grantees: &[String],
    is_grant: bool,
) -> Result<Vec<Grant>> {
    let (catalog, object, mut table) = (&session.catalog, session.object(on)?, None);
    let has_columns = privileges.iter().any(|(_, columns)| !columns.is_empty());
    match on {
        Target::Table(name) if has_columns => {
            table = catalog
                .table(&session.table_name(name)?)
                .await
                .map(Some)
                .or_else(|error| if is_grant { Err(error) } else { Ok(None) })?
        }
        _ if has_columns => {
            return Err(Error::invalid(format!("{object} has no columns")).with_help("name a table"));
        }
        Target::Table(name) if is_grant => {
            let name = session.table_name(name)?;
            if catalog.view(&name).await?.is_none() && catalog.source(&name).await?.is_none() {
                catalog.find_table(&name).await?;
            }
        }
        Target::Database(name) if is_grant => drop(catalog.find_database(name).await?),
        _ => {}
    }
    let mut grants = Vec::new();
    for (privilege, names) in privileges {
        let column = |name: &String| match table.as_ref().map(|table| column_of(table, name)) {
            Some(found) if is_grant || found.is_ok() => found.map(Some),
            _ => Ok(Some(Column::named(name))),
        };
        let columns =
            if names.is_empty() { vec![None] } else { names.iter().map(column).collect::<Result<_>>()? };
        for column in columns {
            grants.extend(
                grantees
                    .iter()
                    .map(|grantee| Grant::new(grantee, *privilege, object.clone(), column.clone())),
            );
        }
    }
    Ok(grants)
}

/// Returns warnings, since a revoke that leaves the privilege in force must not seem to have worked.
fn revoke(rules: &mut Rules, grants: &[Grant]) -> Result<Vec<String>> {
    let (mut warnings, mut has_taken) = (std::collections::BTreeSet::new(), false);
    for grant in grants {
        has_taken |= rules.revoke(grant)?;
    }
    for grant in grants {
        let grantees = rules.grantees_of(&grant.grantee);
        let remaining = rules.grants.iter().find(|held| {
            let overlaps = held.object.holds(&grant.object) || grant.object.holds(&held.object);
            let columns = held.column.as_ref().zip(grant.column.as_ref());
            grantees.contains(&held.grantee)
                && held.privilege == grant.privilege
                && overlaps
                && columns.is_none_or(|(held, own)| held == own)
        });
        warnings.extend(remaining.map(|held| {
            format!(
                "{} still has {} by a grant to {} on {}",
                grant.grantee, grant.privilege, held.grantee, held.object
            )
        }));
    }
    warnings.extend((!has_taken).then(|| "there was no such grant; SHOW GRANTS lists them".into()));
    Ok(warnings.into_iter().collect())
}
