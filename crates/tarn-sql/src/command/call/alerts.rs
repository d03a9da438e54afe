//! Procedures on alert rules, channels and silences.

use datafusion::arrow::array::RecordBatch;
use tarn_service::{Channel, Labels, Rule};
use tarn_table::{Error, Result};

use super::{Arguments, bind, longs, names_column};
use crate::Session;
use crate::parse::Command;
use crate::rules::one_statement;

/// The arguments that name something. In any other, a label's text could be read as SQL or as options.
const TAKE_LABELS: [&str; 6] = ["table", "job", "id", "tag", "branch", "consumer_id"];

fn list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
}

pub(super) async fn call(
    session: &Session,
    procedure: &str,
    mut arguments: Arguments,
) -> Result<RecordBatch> {
    let alerts = &session.services()?.alerts;
    if procedure.contains("silence") {
        return silence(session, procedure, arguments).await;
    }
    let name = arguments.required("name")?.to_lowercase();
    match procedure {
        "create_alert_rule" => {
            let mut rule = Rule::default();
            (rule.name, rule.query) = (name.clone(), Some(arguments.required("query")?));
            alerts.set_rule(changed(session, rule, arguments, true).await?, true).await?
        }
        "alter_alert_rule" => {
            alerts.set_rule(changed(session, alerts.rule(&name)?, arguments, false).await?, false).await?
        }
        "drop_alert_rule" => alerts.drop_rule(&name).await?,
        "create_alert_channel" => {
            let mut channel = Channel::default();
            (channel.name, channel.kind) = (name.clone(), arguments.required("type")?.to_lowercase());
            (channel.url, channel.secret) = (arguments.required("url")?, arguments.text("secret"));
            (channel.sender, channel.recipients) =
                (arguments.text("sender"), list(&arguments.text("recipients").unwrap_or_default()));
            alerts.add_channel(channel, arguments.parsed("replace")? == Some(true)).await?
        }
        "drop_alert_channel" => alerts.drop_channel(&name).await?,
        _ => alerts.test_channel(&name).await?,
    }
    names_column("name", &[name])
}

async fn silence(session: &Session, procedure: &str, mut arguments: Arguments) -> Result<RecordBatch> {
    let alerts = &session.services()?.alerts;

    let id = if procedure == "unsilence_alert" {
        let id = arguments.id_from("sys.alert_silences")?;
        alerts.unsilence(id).await.map(|()| id)?
    } else {
        let millis = arguments.duration("duration")?.ok_or_else(|| {
            Error::invalid("sys.silence_alert needs the argument duration").with_help("add duration => '2 h'")
        })?;
        let labels = labels(&arguments.text("labels").unwrap_or_default())?;
        let rule = arguments.text("rule").map(|name| name.to_lowercase());
        alerts.silence(rule, labels, millis, arguments.text("reason")).await?.id
    };
    Ok(RecordBatch::try_from_iter([("id", longs([Some(id)]))])?)
}

/// As `name=value,name=value`, or as `sys.alerts` shows them.
fn labels(text: &str) -> Result<Labels> {
    let pair =
        |pair: &String| pair.split_once('=').map(|(name, value)| (name.trim().into(), value.trim().into()));
    let labels = if text.starts_with('{') {
        serde_json::from_str(text).ok()
    } else {
        list(text).iter().map(pair).collect()
    };
    labels.ok_or_else(|| {
        Error::invalid(format!("the argument labels cannot be '{text}'"))
            .with_help("write labels => 'table=dw.claims'")
    })
}

/// A rule's statements are checked only when they change, so that a broken one can be disabled.
async fn changed(session: &Session, mut rule: Rule, mut arguments: Arguments, is_new: bool) -> Result<Rule> {
    let unless_none = |text: String| Some(text).filter(|text| text != "none");
    let (query, remedy) = (arguments.text("query"), arguments.text("remedy"));
    if query.is_some() && rule.query.is_none() {
        return Err(Error::invalid(format!("the built-in rule {} has no query", rule.name))
            .with_help("disable it, and create one of your own"));
    }
    let has_new_sql = is_new || query.is_some() || remedy.is_some();
    if is_new || query.is_some() || rule.query.is_none() {
        (rule.database, rule.time_zone) = (session.database.clone(), session.time_zone().into());
    }
    rule.query = query.or(rule.query);
    rule.remedy = remedy.map_or(rule.remedy, unless_none);
    rule.owner = arguments.text("owner").map_or(rule.owner, unless_none);
    rule.threshold = arguments.parsed("threshold")?.or(rule.threshold);
    rule.hold_millis = arguments.duration("hold")?.unwrap_or(rule.hold_millis);
    rule.every_millis = arguments.duration("every")?.unwrap_or(rule.every_millis);
    rule.severity = arguments.text("severity").map_or(rule.severity, |text| text.to_lowercase());
    rule.is_enabled = arguments.parsed("enabled")?.unwrap_or(rule.is_enabled);
    rule.channels = match arguments.text("channels").map(|text| text.to_lowercase()).as_deref() {
        None => rule.channels,
        Some("all") => None,
        Some("none") => Some(Vec::new()),
        Some(names) => Some(list(names)),
    };
    if has_new_sql {
        let labels = session.labels_of(&rule).await.map_err(|error| error.within("the rule's query"))?;
        check_remedy(session, &rule, &labels).map_err(|error| error.within("the rule's remedy"))?;
    }
    Ok(rule)
}

fn check_remedy(session: &Session, rule: &Rule, labels: &Labels) -> Result<()> {
    let Some(remedy) = &rule.remedy else { return Ok(()) };
    let Command::Call { procedure, arguments } = one_statement(remedy)?.parse()? else {
        return Err(
            Error::invalid("it must be a CALL").with_help("write remedy => 'CALL sys.maintain(''{table}'')'")
        );
    };
    let (name, arguments) = bind(session, &procedure, arguments)?;
    if name == "create_alert_channel" || name == "apply" {
        return Err(Error::invalid(format!("it cannot be sys.{name}, whose arguments hold secrets")));
    }
    for (parameter, value) in arguments.remaining() {
        if Rule::fill(value, labels)? != *value && !TAKE_LABELS.contains(parameter) {
            return Err(Error::invalid(format!("the argument {parameter} cannot take a label"))
                .with_help(format!("these can: {}", TAKE_LABELS.join(", "))));
        }
    }
    Ok(())
}
