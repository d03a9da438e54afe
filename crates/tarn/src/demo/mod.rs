//! `tarn demo`: an insurer's job from end to end, checked against a batch recompute.

mod live;
mod streams;

use std::path::Path;
use std::time::Instant;

use tarn_catalog::{Catalog, TableName};
use tarn_ingest::Load;
use tarn_sql::{Outcome, OutputFormat, Session, SqlFunction, Statement, cell_text};
use tarn_table::{Error, ErrorKind, Result};

use crate::arguments::Demo;
use crate::settings::Settings;
use crate::{grouped, show};
use streams::{DELIVERIES, Stream};

const CREATE_TABLE: &str = include_str!("table.sql");
/// The comment of each table that the demo makes.
const MARK: &str = "Made by tarn demo";
const QUERIES: [&str; 3] = [
    "SELECT company, policy_no, status, premium, care_level, care_home, tooth, dental_claim\nFROM demo.policy WHERE care_level > 0 AND dental_claim > 0 ORDER BY policy_no LIMIT 4",
    "SELECT company, count(*) AS policies, sum(premium) AS premiums, count(care_ts) AS in_care, sum(dental_claim) AS dental\nFROM demo.policy GROUP BY company ORDER BY company",
    "SELECT commit_kind, count(*) AS commits FROM demo.`policy$snapshots` GROUP BY 1 ORDER BY 1",
];

pub(crate) async fn run(
    catalog: Catalog,
    functions: &[SqlFunction],
    settings: Settings,
    arguments: Demo,
) -> Result<()> {
    settings.server.keytab.as_deref().map(crate::serve::use_keytab).transpose()?;
    let (started, warehouse) = (Instant::now(), &settings.warehouse);
    let table = TableName::new("demo", "policy")?;
    let mut session = Session::new(catalog.clone())?;
    remove_earlier_demo(&mut session, &table).await?;
    session.query(&format!("CREATE DATABASE IF NOT EXISTS demo; {CREATE_TABLE}")).await?;

    let folder = Path::new(warehouse.trim_start_matches("file://"));
    let is_in_bucket = catalog.location().contains("://");
    let folder = if is_in_bucket { "demo-streams".into() } else { folder.join("demo-streams") };
    show(format!(
        "1. Three streams about {} policies, in {}\n",
        grouped(arguments.policies.into()),
        folder.display()
    ));
    for stream in Stream::ALL {
        let (tally, (name, format, _)) =
            (stream.generate(&folder, arguments.policies)?, stream.description());
        show(format!(
            "   {name:<7} {format:<14} {} events, {} late, {} repeated",
            grouped(tally.events),
            grouped(tally.late),
            grouped(tally.repeated)
        ));
    }

    show(format!(
        "\n2. One table, in which each stream fills its own columns by its own event time\n\n{CREATE_TABLE}"
    ));
    let (loading, mut events) = (Instant::now(), 0);
    for delivery in 0..DELIVERIES {
        for stream in Stream::ALL {
            // The dental files even arrive backwards.
            let file = stream
                .file(&folder, if stream == Stream::Dental { DELIVERIES - 1 - delivery } else { delivery });
            let report = Load::new(table.clone(), vec![file.display().to_string()]).run(&catalog).await?;
            events += report.inserts + report.updates;
        }
    }
    show(format!(
        "   Loaded {} events in {} commits, in {:.2} s\n\n3. Queries",
        grouped(events),
        3 * DELIVERIES,
        loading.elapsed().as_secs_f64()
    ));
    for (sql, statement) in QUERIES.iter().zip(Statement::split(&QUERIES.join(";"))?) {
        show(format!("\n{sql}"));
        if let Outcome::Rows(rows) = session.run(statement).await? {
            crate::sql::print(rows, OutputFormat::Table).await?;
        }
    }

    let rows = compare_with_batch(&mut session, &folder).await?;
    show(format!(
        "\n4. All {rows} rows match a batch recompute from the raw files: 0 differences. It all took {:.1} s.",
        started.elapsed().as_secs_f64()
    ));
    if arguments.serve {
        return live::serve(session, functions, settings.server, &folder, arguments.policies).await;
    }
    let flag =
        if warehouse == "warehouse" { String::new() } else { format!(" -w {}", shell_quoted(warehouse)) };
    show(format!(
        "\nTry next:\n  tarn sql{flag} -c \"SELECT * FROM demo.policy WHERE policy_no = 100007\"\n  tarn sql{flag} -c \"CALL sys.compact(table => 'demo.policy')\"\n  \
         tarn ingest{flag} demo.mine YOUR_FILE.csv\n  tarn sql{flag}\n  tarn demo{flag} --serve"
    ));
    Ok(())
}

/// Only a table that the demo made is replaced.
async fn remove_earlier_demo(session: &mut Session, table: &TableName) -> Result<()> {
    let catalog = session.catalog().clone();
    match catalog.table_schema(table).await {
        Ok(schema) if schema.comment.as_deref() == Some(MARK) => {
            live::remove(session).await?;
            catalog.drop_table(table).await
        }
        Ok(_) => Err(Error::new(
            ErrorKind::AlreadyExists,
            format!("this warehouse has a table {table} of its own"),
        )
        .with_help("give the demo another folder with -w")),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// The number of rows, if table and batch agree on every value.
async fn compare_with_batch(session: &mut Session, folder: &Path) -> Result<String> {
    let sql =
        include_str!("recompute.sql").replace("{streams}", &folder.display().to_string().replace('\'', "''"));
    let result = session.query(&sql).await?;
    let cell = |column| {
        result
            .first()
            .map_or(Ok(None), |batch| cell_text(batch.column(column), 0))
            .map(Option::unwrap_or_default)
    };
    match (cell(0)?, cell(1)?) {
        (rows, differences) if differences == "0" => Ok(rows),
        (_, differences) => Err(Error::new(
            ErrorKind::Internal,
            format!("the table and the batch recompute differ in {differences} rows"),
        )),
    }
}

fn shell_quoted(text: &str) -> String {
    if text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
