//! The settings that decide what stored files mean. Files must be read with those they were written with.

use std::mem::discriminant;

use super::{Engine, Function, Layout};

impl Layout {
    /// What would make `other` read this layout's files differently, if anything would. Only the columns
    /// whose ids `holds_values` accepts can mind their sequence group.
    pub(crate) fn differs_in_meaning(
        &self,
        other: &Self,
        holds_values: impl Fn(i32) -> bool,
    ) -> Option<String> {
        let same_ids = |of: fn(&Self) -> &[usize]| self.ids(of(self)) == other.ids(of(other));
        let (naming, other_naming) = (&self.options.partition_naming, &other.options.partition_naming);
        let newest_always_wins = matches!(self.engine, Engine::Deduplicate) && self.sequence.is_empty();
        let options = [
            ("merge-engine", discriminant(&self.engine) == discriminant(&other.engine)),
            ("bucket-key", same_ids(|layout| &layout.bucket_key)),
            ("sequence.field", same_ids(|layout| &layout.sequence)),
            ("sequence.field.sort-order", self.sequence_descending == other.sequence_descending),
            ("rowkind.field", same_ids(|layout| layout.row_kind.as_slice())),
            ("ignore-delete", self.options.ignore_delete == other.options.ignore_delete),
            (
                "bucket",
                discriminant(&self.options.buckets) == discriminant(&other.options.buckets)
                    || !self.has_key(),
            ),
            ("deletion-vectors.enabled", self.mode.has_vectors == other.mode.has_vectors),
            (
                "changelog-producer' or 'force-lookup",
                self.mode.looks_up == other.mode.looks_up || newest_always_wins,
            ),
            ("remove-record-on-delete", self.removes_on_delete == other.removes_on_delete),
            (
                "partial-update.remove-record-on-sequence-group",
                self.removing_times() == other.removing_times(),
            ),
            ("partition.default-name", naming.default_name == other_naming.default_name),
            ("partition.legacy-name", naming.legacy == other_naming.legacy),
        ];
        if let Some((option, _)) = options.iter().find(|(_, same)| !same) {
            return Some(format!("option '{option}'"));
        }
        // Stored deletes need some group to apply to.
        if !self.groups().is_empty() && other.groups().is_empty() {
            return Some("the last sequence group".into());
        }
        // A stored value has no event time for a group that it joins, and loses its order on leaving one.
        other.schema.fields.iter().filter(|field| holds_values(field.id)).find_map(|field| {
            let before = self.schema.fields.iter().position(|before| before.id == field.id)?;
            // As text, 9 comes after 10.
            let is_extreme = self.aggregators[before]
                .as_ref()
                .is_some_and(|aggregator| matches!(aggregator.function, Function::Min | Function::Max));
            if (is_extreme || self.is_time(before))
                && self.kind(before).is_text() != field.data_type.kind.is_text()
            {
                return Some(format!("the order of column {}", field.name));
            }
            if self.function_of(field.id) != other.function_of(field.id) {
                return Some(format!("the aggregate function of column {}", field.name));
            }
            (self.group_times(field.id) != other.group_times(field.id))
                .then(|| format!("the sequence group of column {}", field.name))
        })
    }

    /// What would make `other` apply this layout's stored deletes differently, or fail on them.
    pub(crate) fn differs_for_deletes(
        &self,
        other: &Self,
        holds_values: impl Fn(i32) -> bool,
    ) -> Option<String> {
        other.schema.fields.iter().zip(&other.aggregators).find_map(|(field, aggregator)| {
            let aggregator = aggregator.as_ref()?;
            let position = self.schema.fields.iter().position(|before| before.id == field.id);
            match position.and_then(|position| self.aggregators[position].as_ref()) {
                Some(before)
                    if before.ignores_retractions != aggregator.ignores_retractions
                        && (holds_values(field.id) || before.ignores_retractions) =>
                {
                    Some(format!("option 'fields.{}.ignore-retract'", field.name))
                }
                Some(before) if before.name == aggregator.name => None,
                _ => (!aggregator.takes_retractions() && !other.removes_on_delete)
                    .then(|| format!("the aggregate function of column {}", field.name)),
            }
        })
    }

    fn function_of(&self, id: i32) -> Option<String> {
        let aggregator =
            self.aggregators[self.schema.fields.iter().position(|field| field.id == id)?].as_ref()?;
        Some(format!("{} {:?}", aggregator.name, aggregator.function))
    }

    fn removing_times(&self) -> Vec<Vec<i32>> {
        self.groups().iter().filter(|group| group.removes_row).map(|group| self.ids(&group.order)).collect()
    }

    fn ids(&self, columns: &[usize]) -> Vec<i32> {
        columns.iter().map(|column| self.schema.fields[*column].id).collect()
    }

    /// The ids of the event times of the group that has this column.
    fn group_times(&self, id: i32) -> Option<Vec<i32>> {
        let group = self
            .groups()
            .iter()
            .find(|group| self.ids(&group.order).contains(&id) || self.ids(&group.values).contains(&id));
        group.map(|group| self.ids(&group.order))
    }
}

impl Layout {
    /// Whether files that were rewritten under `other` could lack something. The number of buckets and the table
    /// service's policy, which change while tables are in use, have no say in that.
    pub(crate) fn differs_for_rewrites(&self, other: &Self) -> bool {
        let counts =
            |(key, _): &(&String, &String)| *key != "bucket" && !super::Policy::KEYS.contains(&key.as_str());
        let is_fixed = |layout: &Self| matches!(layout.options.buckets, super::BucketMode::Fixed(_));
        self.schema.id != other.schema.id
            && (self.schema.fields != other.schema.fields
                || is_fixed(self) != is_fixed(other)
                || self.schema.options.iter().filter(counts).ne(other.schema.options.iter().filter(counts)))
    }
}
