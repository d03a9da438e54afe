//! `SHOW GRANTS`, `USERS`, `ROLES`, `TOKENS` and `POLICIES`. Those who may not audit see only what concerns themselves.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, TimestampMillisecondArray};
use tarn_catalog::{Column, Object, Privilege, RowPolicy};
use tarn_table::Result;

use crate::Session;
use crate::command::text_column as text;
use crate::parse::{Listing, Target};

fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<String> {
    Some(Vec::from_iter(names.into_iter().map(String::as_str)).join(", ")).filter(|list| !list.is_empty())
}

pub(super) async fn list(
    session: &Session,
    listing: Listing,
    grantee: Option<String>,
    on: Option<Target>,
) -> Result<RecordBatch> {
    let (catalog, mut grantee) = (&session.catalog, grantee.map(|name| name.to_lowercase()));
    if let Err(refusal) = catalog.require(Privilege::Audit) {
        let own = catalog.principal().to_string();
        // An expression may quote the values that it hides.
        if *grantee.get_or_insert(own.clone()) != own || matches!(listing, Listing::Policies) {
            return Err(refusal);
        }
    }
    let (rules, on) =
        (catalog.rules().await?, on.map_or(Ok(Object::WAREHOUSE), |target| session.object(&target))?);
    let held = grantee
        .as_deref()
        .map(|name| rules.grantee(name).map(|name| rules.grantees_of(&name)))
        .transpose()?;
    let concerns = |name: &String| held.as_ref().is_none_or(|held| held.contains(name));
    let overlaps = |object: &Object| object.holds(&on) || on.holds(object);
    let users = Vec::from_iter(rules.users.iter().filter(|(name, _)| concerns(name)));
    let count = |of: fn(&tarn_catalog::Quota) -> Option<usize>| {
        Arc::new(Int64Array::from_iter(
            users.iter().map(|(_, user)| of(&user.quota).map(|count| count as i64)),
        ))
    };
    let columns: Vec<(&str, ArrayRef)> = match listing {
        Listing::Grants => {
            let is_on_data = |privilege: &Privilege| Privilege::ON_DATA.contains(privilege);
            let mut rows = Vec::from_iter(rules.grants.iter().filter(|grant| {
                concerns(&grant.grantee)
                    && overlaps(&grant.object)
                    && (is_on_data(&grant.privilege) || on == Object::WAREHOUSE)
            }));
            rows.sort_by_cached_key(|grant| {
                (&grant.grantee, grant.object.to_string(), grant.privilege as usize)
            });
            vec![
                ("grantee", text(&rows, |grant| Some(&grant.grantee))),
                ("privilege", text(&rows, |grant| Some(grant.privilege.to_string()))),
                (
                    "object",
                    text(&rows, |grant| is_on_data(&grant.privilege).then(|| grant.object.to_string())),
                ),
                ("column_name", text(&rows, |grant| grant.column.as_ref().map(Column::name))),
            ]
        }
        Listing::Users => {
            let flag = |of: &dyn Fn(&str, &tarn_catalog::User) -> bool| {
                Arc::new(BooleanArray::from_iter(users.iter().map(|(name, user)| Some(of(name, user)))))
            };
            vec![
                ("user_name", text(&users, |(name, _)| Some(name))),
                ("admin", flag(&|name, _| rules.is_administrator(name))),
                ("has_password", flag(&|_, user| user.has_password())),
                (
                    "roles",
                    text(&users, |(name, _)| {
                        listed(rules.grantees_of(name).iter().filter(|role| rules.roles.contains_key(*role)))
                    }),
                ),
                ("max_queries", count(|quota| quota.queries)),
                ("max_memory", count(|quota| quota.memory_bytes)),
            ]
        }
        Listing::Roles => {
            let rows = Vec::from_iter(rules.roles.iter().filter(|(name, _)| concerns(name)));
            vec![
                ("role_name", text(&rows, |(name, _)| Some(name))),
                (
                    "members",
                    text(&rows, |(_, members)| listed(members.iter().filter(|member| concerns(member)))),
                ),
            ]
        }
        Listing::Tokens => {
            let mut rows = Vec::from_iter(
                users.iter().flat_map(|(name, user)| user.tokens.iter().map(move |token| (name, token))),
            );
            rows.retain(|(_, token)| token.expires_millis > catalog.runtime().now_millis());
            let times = rows.iter().map(|(_, token)| session.zone.wall_clock(token.expires_millis));
            vec![
                ("user_name", text(&rows, |(name, _)| Some(name))),
                ("token_name", text(&rows, |(_, token)| Some(&token.name))),
                ("expires", Arc::new(TimestampMillisecondArray::from_iter_values(times))),
            ]
        }
        Listing::Policies => {
            let holds = |policy: &RowPolicy| {
                held.is_none() || policy.to.iter().any(concerns) && !policy.except.iter().any(concerns)
            };
            let rows = Vec::from_iter(
                rules.policies.iter().filter(|policy| overlaps(&policy.table) && holds(policy)),
            );
            vec![
                ("name", text(&rows, |policy| Some(&policy.name))),
                ("kind", text(&rows, |policy| Some(policy.kind()))),
                ("table_name", text(&rows, |policy| Some(policy.table.to_string()))),
                ("column_name", text(&rows, |policy| policy.masked.as_ref().map(Column::name))),
                ("holds_for", text(&rows, |policy| listed(&policy.to))),
                ("except_for", text(&rows, |policy| listed(&policy.except))),
                ("expression", text(&rows, |policy| Some(&policy.expression))),
            ]
        }
    };
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|(name, array)| (name, array, true)),
    )?)
}
