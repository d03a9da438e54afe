//! `{name}` placeholders, in commands and remedies.

/// In one pass, so that a value which looks like a placeholder stays as it is. So does one that has no value.
pub(crate) fn fill<'a>(text: &str, mut value: impl FnMut(&str) -> Option<&'a str>) -> String {
    let mut parts = text.split('{');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |filled, part| {
        match part.split_once('}').and_then(|(name, rest)| Some((value(name)?, rest))) {
            Some((value, rest)) => filled + value + rest,
            None => filled + "{" + part,
        }
    })
}

/// Those that are words in lower case, unlike the braces of JSON or of a shell's variable.
pub(crate) fn placeholders(text: &str) -> impl Iterator<Item = &str> {
    let is_word = |name: &&str| {
        name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
    };
    text.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)).filter(is_word)
}
