//! The selected row of a list, and the part of the list that is on the screen.

use std::ops::Range;

#[derive(Default)]
pub struct Cursor {
    pub row: usize,
    /// How many rows the screen had room for.
    pub page: usize,
    first: usize,
}

impl Cursor {
    pub fn move_by(&mut self, rows: isize, length: usize) {
        self.row = self.row.saturating_add_signed(rows).min(length.saturating_sub(1));
    }

    /// Scrolls as little as keeps the selected row in view, and returns the rows that are.
    pub fn scroll(&mut self, height: usize, length: usize) -> Range<usize> {
        self.page = height;
        self.first = self.first.min(self.row).max((self.row + 1).saturating_sub(height));
        self.first = self.first.min(length.saturating_sub(height));
        self.first..length.min(self.first + height)
    }
}
