//! `CALL sys.import_ranger_policies`.
//!
//! Nobody gets more than Ranger gave them. Where a denial, a filter or a mask cannot be carried over, the grants that it
//! could have narrowed are held back too.

mod export;
mod expressions;

use std::collections::BTreeSet;

use datafusion::arrow::array::RecordBatch;
use tarn_catalog::{Column, Grant, Object, PUBLIC, Privilege, RowPolicy, Rules, TableName};
use tarn_table::{Error, ErrorKind, Result, Table};

use super::changes::column_of;
use crate::Session;
use crate::command::text_column as text;
use crate::error::blocking;
use crate::parse::NewPolicy;
use export::{Item, Policy};

const MAX_FILE_BYTES: u64 = 64 << 20;

/// What becomes of one policy.
#[derive(Default)]
struct Carried {
    grants: Vec<Grant>,
    policies: Vec<RowPolicy>,
    left: BTreeSet<String>,
}

/// What a policy takes away in Ranger, and would not here.
struct Obstacle<'a> {
    policy: &'a Policy,
    privileges: Vec<Privilege>,
    /// `None` if it names a group or a role, whose members an export does not tell.
    users: Option<Vec<String>>,
    /// It narrows the whole table, whichever columns it names.
    is_on_rows: bool,
    /// A role that is held to it here too, and so can keep its own grants.
    spares: Option<String>,
}

fn privileges_for(access: &str) -> &'static [Privilege] {
    use Privilege::*;
    match access.trim_start_matches("hive:") {
        "select" => &[Select],
        "update" => &[Insert, Update, Delete],
        "create" => &[Create],
        "alter" => &[Alter],
        "drop" => &[Drop],
        "all" => &[Select, Insert, Update, Delete, Create, Alter, Drop],
        _ => &[],
    }
}

impl Item {
    fn accesses(&self) -> impl Iterator<Item = &str> {
        self.accesses
            .iter()
            .filter(|access| access.is_allowed != Some(false))
            .map(|access| access.kind.as_str())
    }

    /// Each with whether it is a user.
    fn grantees(&self) -> impl Iterator<Item = (String, bool)> {
        let users = self
            .users
            .iter()
            .map(|name| if name == "{USER}" { (PUBLIC.into(), false) } else { (name.to_lowercase(), true) });
        users.chain(self.groups.iter().chain(&self.roles).map(|name| (name.to_lowercase(), false)))
    }

    fn obstacle<'a>(&self, policy: &'a Policy) -> Obstacle<'a> {
        let users =
            self.grantees().map(|(name, is_user)| (is_user && !name.contains('{')).then_some(name)).collect();
        Obstacle {
            policy,
            privileges: self.accesses().flat_map(privileges_for).copied().collect(),
            users,
            is_on_rows: false,
            spares: None,
        }
    }
}

impl Obstacle<'_> {
    fn holds_back(&self, grant: &Grant, is_to_user: bool) -> bool {
        let ((database, table), column) =
            (grant.object.names(), grant.column.as_ref().map(Column::name).filter(|_| !self.is_on_rows));
        self.privileges.contains(&grant.privilege)
            && self.spares.as_ref() != Some(&grant.grantee)
            && (!is_to_user || self.users.as_ref().is_none_or(|users| users.contains(&grant.grantee)))
            && self.policy.may_cover([database, table, column])
    }
}

struct Import<'a> {
    session: &'a Session,
    /// With the users and roles that the import would create.
    rules: Rules,
    created: Vec<(String, bool)>,
}

impl Import<'_> {
    /// Ranger's groups and roles both become roles.
    fn grantee(&mut self, name: String, is_user: bool) -> Result<String> {
        match (self.rules.grantee(&name), self.rules.users.contains_key(&name)) {
            _ if name.contains('{') => Err(Error::unsupported(format!("{} is a macro", name.to_uppercase()))),
            (Ok(_), is) if is == is_user => Ok(name),
            (Ok(_), _) => Err(Error::invalid(format!("{name} is the name of both a user and a role"))),
            (Err(_), _) => {
                create(&mut self.rules, &name, is_user)?;
                self.created.push((name.clone(), is_user));
                Ok(name)
            }
        }
    }

    async fn table(&self, name: &TableName) -> Result<Option<Table>> {
        match self.session.catalog.table(name).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            table => table.map(Some),
        }
    }

    /// Ranger takes the first item that names a user, so each here excepts those before it.
    async fn row_policies(&mut self, policy: &Policy) -> Result<Vec<RowPolicy>> {
        let names = |level: &str| -> Result<Vec<&str>> {
            let listed = policy.names(level).map_err(Error::unsupported)?.into_iter().collect::<Option<_>>();
            listed.ok_or_else(|| Error::unsupported(format!("it is on every {level}")))
        };
        policy.obstacle().map_or(Ok(()), |cause| Err(Error::unsupported(cause)))?;
        let (is_mask, mut made) = (!policy.data_mask_policy_items.is_empty(), Vec::new());
        let items = if is_mask { &policy.data_mask_policy_items } else { &policy.row_filter_policy_items };
        let columns = if is_mask { names("column")?.into_iter().map(Some).collect() } else { vec![None] };
        let tables = pairs(&names("database")?, &names("table")?);
        for ((database, table), column) in pairs(&tables, &columns) {
            let (name, mut except) = (TableName::new(database, table)?, Vec::new());
            let table = self.table(&name).await?;
            let kind = table.as_ref().zip(column).map(|(table, column)| {
                table.column(column).map(|at| &table.schema().fields[at].data_type.kind)
            });
            let kind = kind.transpose()?;
            for (number, item) in (1..).zip(items) {
                if !item.conditions.is_empty() {
                    return Err(Error::unsupported("it has conditions"));
                }
                let to = item
                    .grantees()
                    .map(|(name, is_user)| self.grantee(name, is_user))
                    .collect::<Result<Vec<_>>>()?;
                let expression = match (column, item.row_filter_info.filter_expr.trim()) {
                    (Some(column), _) => expressions::mask(&item.data_mask_info, column, kind)?,
                    (None, "") => None,
                    (None, filter) => Some(expressions::from_hive(filter)?),
                };
                if let Some(expression) = expression {
                    let own = column
                        .map_or(format!("ranger_{number}"), |column| format!("ranger_{column}_{number}"));
                    let parts = vec![name.database().into(), name.table().into()];
                    let given = NewPolicy {
                        name: own,
                        table: parts,
                        masked: column.map(Into::into),
                        to: to.clone(),
                        except: except.clone(),
                        expression,
                    };
                    made.push(if table.is_some() {
                        self.session.checked_policy(given).await?
                    } else {
                        self.session.unchecked_policy(given)?
                    });
                }
                except.extend(to);
            }
        }
        let is_taken = |made: &RowPolicy| self.rules.clone().create_policy(made.clone(), false).is_err();
        if made.iter().any(is_taken) {
            return Err(Error::unsupported(
                "another policy filters the same table, or masks the same column",
            ));
        }
        made.iter().try_for_each(|made| self.rules.create_policy(made.clone(), false)).map(|()| made)
    }

    /// What a policy is on, each with its column if it has one.
    async fn objects(&self, policy: &Policy) -> Result<Vec<(Object, Option<Column>)>> {
        let (names, mut objects) = (|level| policy.names(level).map_err(Error::unsupported), Vec::new());
        if !policy.resources.contains_key("table") {
            return Err(Error::unsupported("it is on a database and not on its tables"));
        }
        let (databases, tables) = (names("database")?, names("table")?);
        for (database, table) in pairs(&databases, &tables) {
            for column in names("column")? {
                objects.push(match (database, table, column) {
                    (None, None, None) => (Object::WAREHOUSE, None),
                    (Some(database), None, None) => (Object::database(database), None),
                    (Some(database), Some(table), column) => {
                        let name = TableName::new(database, table)?;
                        let table = if column.is_some() { self.table(&name).await? } else { None };
                        let bound = |column| {
                            table.as_ref().map_or(Ok(Column::named(column)), |table| column_of(table, column))
                        };
                        ((&name).into(), column.map(bound).transpose()?)
                    }
                    _ => {
                        return Err(Error::unsupported(
                            "it names a table in every database, or a column in every table",
                        ));
                    }
                });
            }
        }
        Ok(objects)
    }

    async fn grants(
        &mut self,
        policy: &Policy,
        obstacles: &[Obstacle<'_>],
        carried: &mut Carried,
    ) -> Result<()> {
        policy.obstacle().map_or(Ok(()), |cause| Err(Error::unsupported(cause)))?;
        let exceptions = Vec::from_iter(policy.allow_exceptions.iter().map(|item| item.obstacle(policy)));
        let objects = self.objects(policy).await?;
        for item in &policy.policy_items {
            if !item.conditions.is_empty() {
                carried.left.insert("an item has conditions".into());
                continue;
            }
            carried.left.extend(
                item.delegate_admin
                    .then(|| "only administrators grant, so delegated administration is left out".into()),
            );
            let unknown = item.accesses().filter(|access| privileges_for(access).is_empty());
            carried.left.extend(unknown.map(|access| format!("Tarn has no privilege {access}")));
            for (name, is_user) in item.grantees() {
                let Ok(name) = self
                    .grantee(name, is_user)
                    .inspect_err(|error| _ = carried.left.insert(error.message().into()))
                else {
                    continue;
                };
                for (privilege, (object, column)) in item
                    .accesses()
                    .flat_map(privileges_for)
                    .flat_map(|own| objects.iter().map(move |on| (own, on)))
                {
                    let grant = Grant::new(&name, *privilege, object.clone(), column.clone());
                    if *privilege == Privilege::Select && !policy.resources.contains_key("column") {
                        carried.left.insert("it names no columns, so it gives no SELECT".into());
                    } else if column.is_some() && !privilege.takes_columns() {
                        carried.left.insert(format!("{privilege} cannot be granted on columns"));
                    } else if let Some(obstacle) = obstacles
                        .iter()
                        .chain(&exceptions)
                        .find(|obstacle| obstacle.holds_back(&grant, is_user))
                    {
                        carried.left.insert(format!(
                            "{privilege} on {object} is held back from {name}, since '{}' may narrow it",
                            obstacle.policy.name
                        ));
                    } else {
                        carried.grants.push(grant);
                    }
                }
            }
        }
        Ok(())
    }
}

fn pairs<A: Copy, B: Copy>(first: &[A], second: &[B]) -> Vec<(A, B)> {
    first.iter().flat_map(|a| second.iter().map(|b| (*a, *b))).collect()
}

fn create(rules: &mut Rules, name: &str, is_user: bool) -> Result<()> {
    if is_user { rules.create_user(name).map(drop) } else { rules.create_role(name) }
}

async fn read_file(path: String) -> Result<String> {
    blocking(move || {
        let failure = |cause| Error::io(format!("read {path}"), cause);
        if std::fs::metadata(&path).map_err(failure)?.len() > MAX_FILE_BYTES {
            return Err(Error::new(
                ErrorKind::TooLarge,
                format!("{path} is larger than {} MiB", MAX_FILE_BYTES >> 20),
            )
            .with_help("export one service at a time"));
        }
        std::fs::read_to_string(&path)
            .map_err(|cause| failure(cause).with_help("give Ranger's JSON export, in UTF-8"))
    })
    .await
}

/// Earlier imports' filters and masks on the same tables and columns are replaced. Nothing is revoked.
pub(in crate::command) async fn import(
    session: &mut Session,
    given: Option<String>,
    file: Option<String>,
    dry_run: bool,
) -> Result<RecordBatch> {
    let policies = export::read(&match (given, file) {
        (Some(text), None) => text,
        (None, Some(path)) => read_file(path).await?,
        _ => {
            return Err(Error::invalid("sys.import_ranger_policies needs one of policies and file")
                .with_help("add file => 'ranger.json'"));
        }
    })?;
    let mut import =
        Import { session, rules: Rules::clone(&*session.catalog.rules().await?), created: Vec::new() };
    import.rules.policies.clear();
    let (mut results, mut obstacles) =
        (Vec::from_iter(policies.iter().map(|policy| (policy, Carried::default()))), Vec::new());
    let is_enabled = |policy: &Policy| policy.is_enabled != Some(false);
    for (policy, carried) in &mut results {
        if !is_enabled(policy) {
            carried.left.insert("it is disabled".into());
            continue;
        }
        obstacles.extend(policy.deny_policy_items.iter().map(|item| item.obstacle(policy)));
        if policy.is_deny_all_else {
            obstacles.push(Obstacle {
                policy,
                privileges: Privilege::ON_DATA.into(),
                users: None,
                is_on_rows: false,
                spares: None,
            });
        }
        carried.left.extend(
            (policy.is_deny_all_else || !policy.deny_policy_items.is_empty())
                .then(|| "Tarn has no denials".into()),
        );
        let items =
            Vec::from_iter(policy.data_mask_policy_items.iter().chain(&policy.row_filter_policy_items));
        match if !items.is_empty() { import.row_policies(policy).await } else { Ok(Vec::new()) } {
            Ok(made) => {
                // In Ranger it holds for a group's members, whom an empty role does not name.
                for role in made
                    .iter()
                    .flat_map(|made| &made.to)
                    .filter(|name| import.rules.roles.get(*name).is_some_and(BTreeSet::is_empty))
                {
                    carried
                        .left
                        .insert(format!("the role {role} has no members; add them, and import again"));
                    let (privileges, is_on_rows) =
                        (privileges_for("all").into(), policy.data_mask_policy_items.is_empty());
                    obstacles.push(Obstacle {
                        policy,
                        privileges,
                        users: None,
                        is_on_rows,
                        spares: Some(role.clone()),
                    });
                }
                carried.policies = made;
            }
            Err(error) => {
                carried.left.insert(error.message().into());
                let is_on_rows = policy.data_mask_policy_items.is_empty();
                obstacles.extend(items.iter().map(|item| Obstacle {
                    privileges: privileges_for("all").into(),
                    is_on_rows,
                    ..item.obstacle(policy)
                }));
            }
        }
    }
    for (policy, carried) in &mut results {
        if is_enabled(policy)
            && !policy.policy_items.is_empty()
            && let Err(error) = import.grants(policy, &obstacles, carried).await
        {
            carried.left.insert(error.message().into());
        }
    }
    let count = |carried: &Carried| carried.grants.len() + carried.policies.len();
    let outcome = |carried: &Carried| match (carried.left.is_empty(), count(carried)) {
        (true, _) => "carried over",
        (false, 0) => "not carried over",
        _ => "partly carried over",
    };
    let report = RecordBatch::try_from_iter_with_nullable([
        ("policy", text(&results, |(policy, _)| Some(&policy.name)), true),
        ("outcome", text(&results, |(_, carried)| Some(outcome(carried))), true),
        (
            "left_out",
            text(&results, |(_, carried)| {
                (!carried.left.is_empty()).then(|| Vec::from_iter(carried.left.iter().cloned()).join("; "))
            }),
            true,
        ),
    ])?;
    let (created, all) = (import.created, Vec::from_iter(results.into_iter().map(|(_, carried)| carried)));
    let names = |is_user| {
        Vec::from_iter(created.iter().filter(|own| own.1 == is_user).map(|own| own.0.as_str())).join(", ")
    };
    session.warnings.extend(
        [
            ("new users have no password", names(true)),
            ("new roles have no members, since an export has none", names(false)),
        ]
        .into_iter()
        .filter_map(|(note, names)| (!names.is_empty()).then(|| format!("{note}: {names}"))),
    );
    if !dry_run {
        let summary =
            format!("import from Ranger: {} grants, filters and masks", all.iter().map(count).sum::<usize>());
        session.catalog.recording(&summary).change_rules(move |rules| store(rules, &created, all)).await?;
    }
    Ok(report)
}

fn store(rules: &mut Rules, created: &[(String, bool)], all: Vec<Carried>) -> Result<()> {
    created.iter().try_for_each(|(name, is_user)| create(rules, name, *is_user))?;
    let column = |policy: &RowPolicy| policy.masked.as_ref().map(|column| column.name().to_lowercase());
    for new in all.iter().flat_map(|carried| &carried.policies) {
        rules.policies.retain(|old| {
            !old.name.starts_with("ranger_") || old.table != new.table || column(old) != column(new)
        });
    }
    for carried in all {
        carried.grants.into_iter().try_for_each(|grant| rules.grant(grant))?;
        carried.policies.into_iter().try_for_each(|policy| rules.create_policy(policy, true))?;
    }
    Ok(())
}
