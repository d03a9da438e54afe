//! One record's names and values as text, in a buffer that the next record reuses.

use std::ops::Range;

use tarn_table::same_name;

/// How a value was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Spelling {
    Null,
    /// A CSV field, which could be anything.
    Untyped,
    /// A JSON string, unescaped.
    Text,
    Number,
    Bool,
    /// A JSON array or object, as it stood.
    Nested,
    /// The source left it out, because an update did not change it.
    Unchanged,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Value<'a> {
    pub(super) spelling: Spelling,
    pub(super) text: &'a str,
}

impl<'a> Value<'a> {
    pub(super) const NULL: Self = Self { spelling: Spelling::Null, text: "" };

    pub(super) const UNCHANGED: Self = Self { spelling: Spelling::Unchanged, text: "" };

    pub(super) fn text(text: &'a str) -> Self {
        Self { spelling: Spelling::Text, text }
    }

    pub(super) fn is_null(self) -> bool {
        self.spelling == Spelling::Null
    }
}

#[derive(Debug, Clone)]
struct Cell {
    name: Range<usize>,
    value: Range<usize>,
    spelling: Spelling,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Record {
    buffer: String,
    cells: Vec<Cell>,
}

impl Record {
    pub(super) fn clear(&mut self) {
        self.buffer.clear();
        self.cells.clear();
    }

    pub(super) fn len(&self) -> usize {
        self.cells.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.buffer.len()
    }

    fn store(&mut self, text: &str) -> Range<usize> {
        self.buffer.push_str(text);
        self.buffer.len() - text.len()..self.buffer.len()
    }

    /// Adds a null cell, and returns its index.
    pub(super) fn push_name(&mut self, name: &str) -> usize {
        let name = self.store(name);
        self.cells.push(Cell { name, value: 0..0, spelling: Spelling::Null });
        self.cells.len() - 1
    }

    pub(super) fn set(&mut self, cell: usize, value: Value<'_>) {
        (self.cells[cell].value, self.cells[cell].spelling) = (self.store(value.text), value.spelling);
    }

    pub(super) fn push(&mut self, name: &str, value: Value<'_>) {
        let cell = self.push_name(name);
        self.set(cell, value);
    }

    /// Adds the cells of `other` whose names this record lacks.
    pub(super) fn fill_from(&mut self, other: &Self) {
        for (name, value) in other.iter() {
            if self.find(name).is_none() {
                self.push(name, value);
            }
        }
    }

    /// Takes strings for CSV fields.
    pub(super) fn untype(&mut self) {
        let strings = self.cells.iter_mut().filter(|cell| cell.spelling == Spelling::Text);
        strings.for_each(|cell| cell.spelling = Spelling::Untyped);
    }

    #[inline]
    pub(super) fn cell(&self, cell: usize) -> (&str, Value<'_>) {
        let Cell { name, value, spelling } = &self.cells[cell];
        (&self.buffer[name.clone()], Value { spelling: *spelling, text: &self.buffer[value.clone()] })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, Value<'_>)> {
        (0..self.len()).map(|cell| self.cell(cell))
    }

    /// `None` if there is no such name, in any case.
    pub(super) fn find(&self, name: &str) -> Option<Value<'_>> {
        self.iter().find(|(cell, _)| same_name(cell, name)).map(|(_, value)| value)
    }

    /// `None` for a null too.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.find(name).filter(|value| !value.is_null()).map(|value| value.text)
    }
}
