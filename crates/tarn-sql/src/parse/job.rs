//! Statements about jobs.

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tarn_ingest::{Start, shown_option};
use tarn_table::{Error, Result};

use super::create::{option, option_key};
use super::cursor::Cursor;
use super::view::text_of;
use super::{Insert, Name, is_blank, statements, tokenize};

pub(crate) type Options = BTreeMap<String, String>;

pub(crate) enum JobCommand {
    Create {
        name: String,
        options: Options,
        statement: String,
        replace: bool,
        if_absent: bool,
    },
    /// An option with no value is removed.
    Alter {
        name: String,
        options: Vec<(String, Option<String>)>,
        statement: Option<String>,
    },
    Start(String),
    Stop(String),
    Reset(String, ResetTo),
    Drop {
        name: String,
        if_present: bool,
    },
    Show {
        like: Option<String>,
    },
    ShowCreate(String),
    ShowLog(String),
    Describe(String),
}

pub(crate) enum ResetTo {
    Start(Start),
    /// In the session's zone.
    Time(String),
}

/// What follows `AS`.
pub(crate) enum JobBody {
    Insert(Insert),
    Sync { database: String, source: SyncSource, table_options: Options },
}

pub(crate) enum SyncSource {
    Named(Name),
    SpeltOut(Options),
}

/// `None`, with nothing taken, if the statement is about something else.
pub(super) fn statement(cursor: &mut Cursor) -> Result<Option<JobCommand>> {
    let replace = cursor.take_words("CREATE OR REPLACE JOB");
    Ok(Some(match () {
        () if replace || cursor.take_words("CREATE JOB") => {
            let (if_absent, name) = (cursor.take_words("IF NOT EXISTS"), cursor.identifier()?);
            if cursor.is_word(0, "SCHEDULE|AFTER") {
                return Err(Error::unsupported("scheduled jobs are not supported")
                    .with_help("a jdbc or filesystem source takes an interval"));
            }
            let options = with_options(cursor)?;
            cursor.expect_words("AS")?;
            JobCommand::Create { name, options, statement: body_text(cursor)?, replace, if_absent }
        }
        () if cursor.take_words("ALTER JOB") => {
            let (name, mut options, mut statement) = (cursor.identifier()?, Vec::new(), None);
            match () {
                () if cursor.take_words("SET") => {
                    options.extend(cursor.list(option)?.into_iter().map(|(key, value)| (key, Some(value))))
                }
                () if cursor.take_words("RESET") => {
                    options.extend(cursor.list(option_key)?.into_iter().map(|key| (key, None)))
                }
                () if cursor.take_words("AS") => statement = Some(body_text(cursor)?),
                () => return Err(cursor.expected("SET, RESET or AS")),
            }
            JobCommand::Alter { name, options, statement }
        }
        () if cursor.take_words("START JOB") => JobCommand::Start(job_name(cursor)?),
        () if cursor.take_words("STOP JOB") => JobCommand::Stop(job_name(cursor)?),
        () if cursor.take_words("DROP JOB") => {
            JobCommand::Drop { if_present: cursor.take_words("IF EXISTS"), name: job_name(cursor)? }
        }
        () if cursor.take_words("RESET JOB") => JobCommand::Reset(
            job_name(cursor)?,
            match () {
                () if cursor.take_words("TO EARLIEST") => ResetTo::Start(Start::Earliest),
                () if cursor.take_words("TO LATEST") => ResetTo::Start(Start::Latest),
                () if cursor.take_words("TO POSITION") => ResetTo::Start(Start::Position(cursor.string()?)),
                () if cursor.take_words("TO TIMESTAMP") => ResetTo::Time(cursor.string()?),
                () => {
                    return Err(
                        cursor.expected("TO EARLIEST, TO LATEST, TO TIMESTAMP '...' or TO POSITION '...'")
                    );
                }
            },
        ),
        () if cursor.take_words("SHOW JOBS") => {
            JobCommand::Show { like: cursor.take_words("LIKE").then(|| cursor.string()).transpose()? }
        }
        () if cursor.take_words("SHOW CREATE JOB") => JobCommand::ShowCreate(job_name(cursor)?),
        () if cursor.take_words("SHOW JOB LOG") => JobCommand::ShowLog(job_name(cursor)?),
        // A table may be called job.
        () if !matches!(cursor.peek(2), Token::EOF | Token::Period)
            && cursor.take_words("DESCRIBE|DESC JOB") =>
        {
            JobCommand::Describe(job_name(cursor)?)
        }
        () => return Ok(None),
    }))
}

/// Flink writes it as a string.
fn job_name(cursor: &mut Cursor) -> Result<String> {
    cursor.string().or_else(|_| cursor.identifier())
}

fn with_options(cursor: &mut Cursor) -> Result<Options> {
    Ok(cursor.take_words("WITH").then(|| cursor.list(option)).transpose()?.into_iter().flatten().collect())
}

fn body_text(cursor: &mut Cursor) -> Result<String> {
    let tokens = cursor.query().0;
    body(Cursor::new(tokens.clone())).map(|_| text_of(&tokens))
}

fn body(mut cursor: Cursor) -> Result<JobBody> {
    let body = if cursor.take_words("INSERT INTO") {
        JobBody::Insert(statements::insert(&mut cursor, false)?)
    } else if cursor.take_words("SYNC DATABASE") {
        let database = cursor.identifier()?;
        cursor.expect_words("FROM")?;
        let source = match cursor.peek(0) {
            Token::LParen => SyncSource::SpeltOut(cursor.list(option)?.into_iter().collect()),
            _ => SyncSource::Named(cursor.name()?),
        };
        JobBody::Sync { database, source, table_options: with_options(&mut cursor)? }
    } else {
        return Err(cursor.expected("INSERT INTO or SYNC DATABASE"));
    };
    cursor.end().map(|()| body)
}

impl JobBody {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        body(Cursor::new(tokenize(text)?))
    }
}

/// With the secrets among its options masked, and those in a script that it is given.
pub(super) fn shown_text(tokens: &[TokenWithSpan]) -> String {
    let (mut shown, mut key) = (tokens.to_vec(), String::new());
    for token in shown.iter_mut().filter(|token| !is_blank(token) && token.token != Token::Eq) {
        key = match &mut token.token {
            Token::SingleQuotedString(text)
                if text.to_lowercase().contains("connector") && text.contains('\'') =>
            {
                *text = "...".into();
                String::new()
            }
            Token::SingleQuotedString(text) => std::mem::replace(text, shown_option(&key, text)),
            Token::Word(word) if word.quote_style == Some('"') => {
                let masked = shown_option(&key, &word.value);
                std::mem::replace(&mut word.value, masked)
            }
            Token::Word(word) => word.value.clone(),
            _ => String::new(),
        };
    }
    text_of(&shown)
}
