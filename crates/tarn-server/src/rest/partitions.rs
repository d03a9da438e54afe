//! Partitions. One exists while it has files, and its spec is its folder's name, unescaped.

use std::collections::BTreeMap;

use axum::Json;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tarn_catalog::Privilege::{self, Delete, Insert, Select};
use tarn_table::{Error, Overwrite, PartitionSummary, Predicate, Result, Table};

use super::paging::{Listing, like};
use super::{Answer, Body, Parameters, Target};

type Spec = BTreeMap<String, String>;

fn pairs(partition: &PartitionSummary) -> impl Iterator<Item = (String, String)> {
    let unescape = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    partition.folder.split('/').filter_map(move |part| {
        part.split_once('=').map(|(column, value)| (unescape(column), unescape(value)))
    })
}

/// A spec that leaves columns out covers every partition that agrees in the others. An empty one covers none.
fn covers(spec: &Spec, partition: &PartitionSummary) -> bool {
    !spec.is_empty()
        && pairs(partition).filter(|(column, value)| spec.get(column) == Some(value)).count() == spec.len()
}

async fn partitions_of(table: &Table) -> Result<Vec<PartitionSummary>> {
    if table.schema().partition_keys.is_empty() { Ok(Vec::new()) } else { table.partitions().await }
}

async fn describe(table: &Table, partitions: &[PartitionSummary]) -> Result<Vec<Value>> {
    let mut described = Vec::new();
    for partition in partitions {
        described.push(json!({
            "spec": Map::from_iter(pairs(partition).map(|(column, value)| (column, value.into()))),
            "recordCount": partition.rows,
            "fileSizeInBytes": partition.bytes,
            "fileCount": partition.files,
            "lastFileCreationTime": partition.last_creation_millis.unwrap_or(-1),
            "totalBuckets": partition.total_buckets,
            "done": table.is_partition_done(&partition.folder).await?,
        }));
    }
    Ok(described)
}

pub(super) async fn list(target: Target, Parameters(listing): Parameters<Listing>) -> Answer {
    let (table, matches) = (target.table(&[Select]).await?, like(&listing.table_name_pattern));
    let mut partitions = partitions_of(&table).await?;
    partitions.retain(|partition| matches(&partition.folder));
    let page = listing.page(partitions, |partition| partition.folder.clone());
    Ok(page.answer("partitions", describe(&table, &page.items).await?))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Named {
    #[serde(alias = "partitionSpecs")]
    specs: Vec<Spec>,
    #[serde(alias = "ignoreIfExists")]
    ignore_if_not_exists: Option<bool>,
}

struct Matched {
    table: Table,
    partitions: Vec<PartitionSummary>,
    found: Vec<Spec>,
    missing: Vec<Spec>,
}

impl Matched {
    async fn of(target: &Target, privilege: Privilege, specs: Vec<Spec>) -> Answer<Self> {
        let table = target.table(&[privilege]).await?;
        let mut partitions = partitions_of(&table).await?;
        partitions.retain(|partition| specs.iter().any(|spec| covers(spec, partition)));
        let (found, missing) =
            specs.into_iter().partition(|spec| partitions.iter().any(|partition| covers(spec, partition)));
        Ok(Self { table, partitions, found, missing })
    }

    fn filter(&self) -> Predicate {
        Predicate::Or(self.partitions.iter().map(|partition| partition.filter.clone()).collect())
    }

    fn check_none_missing(&self) -> Result<()> {
        self.missing.first().map_or(Ok(()), |spec| {
            Err(Error::invalid(format!("{} has no partition {spec:?}", self.table.name())))
        })
    }
}

pub(super) async fn list_named(target: Target, Body(request): Body<Named>) -> Answer {
    let matched = Matched::of(&target, Select, request.specs).await?;
    Ok(Json(json!({"partitions": describe(&matched.table, &matched.partitions).await?})))
}

/// Nothing is created: a partition appears with its first rows.
pub(super) async fn create(target: Target, Body(request): Body<Named>) -> Answer {
    Ok(Json(json!({"created": [], "existed": Matched::of(&target, Insert, request.specs).await?.found})))
}

pub(super) async fn remove(target: Target, Body(request): Body<Named>) -> Answer {
    let matched = Matched::of(&target, Delete, request.specs).await?;
    if request.ignore_if_not_exists == Some(false) {
        matched.check_none_missing()?;
    }
    if !matched.partitions.is_empty() {
        let (table, scope) = (matched.table.clone(), Overwrite::Matching(matched.filter()));
        target
            .change("truncate table", async move { table.overwriter(scope, false).await?.commit().await })
            .await?;
    }
    Ok(Json(json!({"dropped": matched.found, "missing": matched.missing})))
}

pub(super) async fn mark_done(target: Target, Body(request): Body<Named>) -> Answer<()> {
    let matched = Matched::of(&target, Insert, request.specs).await?;
    matched.check_none_missing()?;
    let mark = async move { matched.table.mark_partitions_done(&matched.filter()).await.map(drop) };
    Ok(target.change("mark_partition_done", mark).await?)
}
