//! Java's date patterns, in which table options and Flink's and Spark's functions spell times.

const FIELDS: [(&str, &str); 22] = [
    ("yyyy", "%Y"),
    ("YYYY", "%Y"),
    ("yy", "%y"),
    ("MMMM", "%B"),
    ("MMM", "%b"),
    ("MM", "%m"),
    ("M", "%-m"),
    ("dd", "%d"),
    ("d", "%-d"),
    ("HH", "%H"),
    ("H", "%-H"),
    ("hh", "%I"),
    ("h", "%-I"),
    ("mm", "%M"),
    ("ss", "%S"),
    ("SSSSSSSSS", "%9f"),
    ("SSSSSS", "%6f"),
    ("SSS", "%3f"),
    ("EEEE", "%A"),
    ("EEE", "%a"),
    ("XXX", "%:z"),
    ("a", "%p"),
];

/// The same pattern for `strftime`; `None` if it has a letter that we do not know.
pub fn to_strftime(mut pattern: &str) -> Option<String> {
    let (mut translated, mut quoted) = (String::new(), false);
    while let Some(first) = pattern.chars().next() {
        let mut taken = first.len_utf8();
        match first {
            '\'' => quoted = !quoted,
            letter if letter.is_ascii_alphabetic() && !quoted => {
                taken = pattern.len() - pattern.trim_start_matches(letter).len();
                translated += FIELDS.iter().find(|(java, _)| *java == &pattern[..taken])?.1;
            }
            other => translated.push(other),
        }
        pattern = &pattern[taken..];
    }
    Some(translated)
}
