use super::*;
use crate::Finding;

fn table(name: &str) -> Labels {
    [("table".into(), name.into())].into()
}

fn found(tables: &[&str]) -> Verdict {
    let findings = tables.iter().map(|name| Finding { labels: table(name), ..Finding::default() });
    Verdict { findings: findings.collect(), ..Verdict::default() }
}

/// Returns the notices that come of it.
fn check(book: &mut Book, verdict: Verdict, now_millis: i64) -> Vec<String> {
    let rule = Rule { name: "r".into(), hold_millis: 100, ..Rule::default() };
    book.take(&rule, verdict, now_millis);
    book.reconcile(|_| Some(&rule), &["ops"], now_millis);
    let notices = std::mem::take(&mut book.notices).into_values();
    notices.map(|Notice { alert, .. }| format!("{} {}", alert.state.name(), alert.labels["table"])).collect()
}

#[test]
fn an_alert_fires_after_an_unbroken_hold_and_is_told_once() {
    let book = &mut Book::default();
    assert!(check(book, found(&["a", "b"]), 0).is_empty());
    assert!(check(book, found(&["a"]), 99).is_empty());
    assert_eq!(check(book, found(&["a", "b", "a"]), 100), ["firing a"]);
    assert!(check(book, found(&["a", "b"]), 199).is_empty());
    assert_eq!(check(book, found(&["b"]), 200), ["resolved a", "firing b"]);
}

#[test]
fn a_check_that_cannot_tell_resolves_nothing() {
    let book = &mut Book::default();
    check(book, found(&["a", "b"]), 0);
    check(book, found(&["a", "b"]), 100);
    assert!(check(book, Verdict { is_partial: true, ..found(&[]) }, 200).is_empty());
    assert_eq!(check(book, Verdict { undecided: vec![table("a")], ..found(&[]) }, 300), ["resolved b"]);
    assert_eq!(
        check(book, Verdict { is_partial: true, fine: vec![table("a")], ..found(&[]) }, 400),
        ["resolved a"]
    );
}

#[test]
fn a_silence_holds_news_back_until_it_ends() {
    let book = &mut Book::default();
    for (id, name) in [(-1, "a"), (-2, "b")] {
        book.silences
            .insert(id, Silence { id, rule: None, labels: table(name), until_millis: 500, reason: None });
    }
    check(book, found(&["a", "b", "c"]), 0);
    assert_eq!(check(book, found(&["a", "b", "c"]), 100), ["firing c"]);
    assert!(check(book, found(&["a", "c"]), 499).is_empty());
    assert_eq!(check(book, found(&["a", "c"]), 500), ["firing a"]);
    assert!(book.silences.is_empty());
}
