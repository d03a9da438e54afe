//! Three made-up streams about the same policies, delivered late, twice and out of order.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use chrono::DateTime;
use rand::prelude::*;
use tarn_table::{Error, Result};

/// Each stream arrives in this many files.
pub(super) const DELIVERIES: usize = 4;
/// 2026-03-01.
const START_SECONDS: i64 = 1_772_323_200;
const DAY_SECONDS: i64 = 86_400;

const COMPANIES: [&str; 4] = ["Alder Life", "Birch Mutual", "Cedar Health", "湖山保险"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stream {
    Policy,
    Care,
    Dental,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) events: u64,
    pub(super) late: u64,
    pub(super) repeated: u64,
}

impl Stream {
    pub(super) const ALL: [Self; 3] = [Self::Policy, Self::Care, Self::Dental];

    /// Its name, its format, and the extension of its files.
    pub(super) fn description(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Policy => ("policy", "Debezium JSON", "jsonl"),
            Self::Care => ("care", "CSV", "csv"),
            Self::Dental => ("dental", "JSON Lines", "jsonl"),
        }
    }

    pub(super) fn file(self, folder: &Path, delivery: usize) -> PathBuf {
        let (name, _, extension) = self.description();
        folder.join(name).join(format!("day-{}.{extension}", delivery + 1))
    }

    /// Writes the stream's files. They are the same on every run.
    pub(super) fn generate(self, folder: &Path, policies: u32) -> Result<Tally> {
        let mut random = StdRng::seed_from_u64(self as u64);
        let mut deliveries: [Vec<String>; DELIVERIES] = Default::default();
        let mut tally = Tally::default();
        for policy in 0..policies {
            // A key has at most one event a day, so no two share a time.
            for day in 0..DELIVERIES {
                let is_first = self == Self::Policy && day == 0;
                if !is_first && !random.random_bool(0.25) {
                    continue;
                }
                let seconds = START_SECONDS + day as i64 * DAY_SECONDS + random.random_range(0..DAY_SECONDS);
                let line = self.event(&mut random, policy, seconds, is_first);
                let arrival =
                    if random.random_bool(0.2) { random.random_range(day..DELIVERIES) } else { day };
                if random.random_bool(0.05) {
                    deliveries[random.random_range(arrival..DELIVERIES)].push(line.clone());
                    tally.repeated += 1;
                }
                deliveries[arrival].push(line);
                tally.late += u64::from(arrival > day);
            }
        }
        for (delivery, mut lines) in deliveries.into_iter().enumerate() {
            lines.shuffle(&mut random);
            tally.events += lines.len() as u64;
            self.write(&self.file(folder, delivery), &lines)?;
        }
        Ok(tally)
    }

    pub(super) fn write(self, path: &Path, lines: &[String]) -> Result<()> {
        let mut text = String::from(if self == Self::Care {
            "company,policy_no,care_level,care_home,care_ts\n"
        } else {
            ""
        });
        lines.iter().for_each(|line| writeln!(text, "{line}").expect("writing to a string"));
        // A job may be watching the folder.
        let unfinished = path.with_extension("tmp");
        std::fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| std::fs::write(&unfinished, text))
            .and_then(|()| std::fs::rename(&unfinished, path))
            .map_err(|cause| Error::io(format!("write {}", path.display()), cause))
    }

    pub(super) fn event(self, random: &mut StdRng, policy: u32, seconds: i64, is_first: bool) -> String {
        let (company, number) = (COMPANIES[policy as usize % COMPANIES.len()], 100_000 + policy);
        let time = DateTime::from_timestamp(seconds, 0).unwrap_or_default().naive_utc();
        let amount = format!("{}.{:02}", random.random_range(20..2000), random.random_range(0..100));
        let level = random.random_range(1..=5);
        let mut one_of = |choices: &[&'static str]| choices[random.random_range(0..choices.len())];
        let key = format!(r#""company":"{company}","policy_no":{number}"#);
        match self {
            Self::Policy => {
                let (op, status) =
                    if is_first { ("c", "open") } else { ("u", one_of(&["open", "paid", "paid", "lapsed"])) };
                let row = format!(
                    r#"{key},"holder":"customer-{policy}","status":"{status}","premium":"{amount}","policy_ts":"{time}""#
                );
                format!(
                    r#"{{"before":null,"after":{{{row}}},"source":{{"db":"core","table":"policy"}},"op":"{op}"}}"#
                )
            }
            Self::Care => format!(
                "{company},{number},{level},{},{time}",
                one_of(&["Lakeside", "Hillview", "松鹤楼", ""])
            ),
            Self::Dental => format!(
                r#"{{{key},"tooth":{},"dental_claim":"{amount}","dental_ts":"{time}"}}"#,
                one_of(&["\"molar\"", "\"incisor\"", "\"canine\"", "null"])
            ),
        }
    }
}
