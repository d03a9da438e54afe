//! Paths such as `$.claims[0]['paid on']`, followed through JSON text.
//!
//! Values are cut out of the text as they stand, so a long number keeps its digits.

use jiter::{Jiter, Peek};
use tarn_table::{Error, Result};

enum Step {
    Member(String),
    Element(usize),
    /// `[*]` or `.*`
    Each,
}

pub(super) struct JsonPath(Vec<Step>);

impl JsonPath {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let steps = || {
            let text = text.trim();
            let mut rest = ["lax ", "strict "]
                .iter()
                .find_map(|mode| text.strip_prefix(mode))
                .unwrap_or(text)
                .trim_start()
                .strip_prefix('$')?;
            let mut steps = Vec::new();
            while !rest.is_empty() {
                let (bracketed, inner) = (rest.starts_with('['), rest.strip_prefix(['.', '['])?);
                let step;
                (step, rest) = match inner.chars().next()? {
                    quote @ ('\'' | '"') => {
                        inner[1..].split_once(quote).map(|(name, rest)| (Step::Member(name.into()), rest))?
                    }
                    '*' => (Step::Each, &inner[1..]),
                    '.' | '[' => return None,
                    _ => {
                        let (word, rest) = inner.split_at(inner.find(['.', '[', ']']).unwrap_or(inner.len()));
                        (
                            if bracketed {
                                Step::Element(word.trim().parse().ok()?)
                            } else {
                                Step::Member(word.into())
                            },
                            rest,
                        )
                    }
                };
                rest = if bracketed { rest.strip_prefix(']')? } else { rest };
                steps.push(step);
            }
            Some(steps)
        };
        steps().map(Self).ok_or_else(|| {
            Error::invalid(format!("'{text}' is not a JSON path"))
                .with_help("write it as in '$.claims[0].amount', '$.claims[*]' or '$[''paid on'']'")
        })
    }

    /// The JSON at the path; with a `*`, an array of all that match. `None` if there is none, or if
    /// `json` is not JSON.
    pub(super) fn find(&self, json: &str) -> Option<String> {
        let mut found = vec![Some(json.trim()).filter(|json| is_json(json))?];
        for step in &self.0 {
            let wanted = |(position, (name, _)): &(usize, (Option<String>, &str))| match step {
                Step::Member(wanted) => name.as_ref() == Some(wanted),
                Step::Element(wanted) => name.is_none() && position == wanted,
                Step::Each => true,
            };
            let most = if matches!(step, Step::Each) { usize::MAX } else { 1 };
            found = found
                .into_iter()
                .flat_map(|value| {
                    children(value).unwrap_or_default().into_iter().enumerate().filter(wanted).take(most)
                })
                .map(|(_, (_, value))| value)
                .collect();
        }
        match self.0.iter().any(|step| matches!(step, Step::Each)) {
            true => (!found.is_empty()).then(|| format!("[{}]", found.join(","))),
            false => found.first().map(|value| (*value).into()),
        }
    }
}

pub(super) fn is_json(text: &str) -> bool {
    let mut reader = Jiter::new(text.as_bytes());
    reader.next_skip().is_ok() && reader.finish().is_ok()
}

/// An object's members with their names, or an array's elements. `None` for anything else.
pub(super) fn children(json: &str) -> Option<Vec<(Option<String>, &str)>> {
    let (mut reader, mut children) = (Jiter::new(json.as_bytes()), Vec::new());
    let value = |reader: &mut Jiter| {
        let (peek, start) = (reader.peek().ok()?, reader.current_index());
        reader.known_skip(peek).ok()?;
        json.get(start..reader.current_index())
    };
    match reader.peek().ok()? {
        Peek::Array => {
            let mut next = reader.known_array().ok()?;
            while next.is_some() {
                children.push((None, value(&mut reader)?));
                next = reader.array_step().ok()?;
            }
        }
        Peek::Object => {
            let mut name = reader.known_object().ok()?.map(str::to_owned);
            while name.is_some() {
                children.push((name, value(&mut reader)?));
                name = reader.next_key().ok()?.map(str::to_owned);
            }
        }
        _ => return None,
    }
    Some(children)
}

/// A string without its quotes and escapes, and anything else as it stands. JSON's null is `None`.
pub(super) fn as_text(json: String) -> Option<String> {
    match json.as_bytes().first()? {
        b'"' => Jiter::new(json.as_bytes()).next_str().ok().map(Into::into),
        b'n' => None,
        _ => Some(json),
    }
}
