//! The cursor of a listing: its position, and the checks that it is complete.

use std::time::Duration;

use super::{ListedPage, SourceError};
use crate::value::time::{Timestamp, Window};

/// The maximum number of passes over a window whose order shifts between pages.
const MAX_PASSES: u32 = 20;
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct ListingCursor {
    /// The remaining windows. The last is the current window.
    pub windows: Vec<Window>,
    /// The sequence number of the current window.
    pub window_index: i32,
    pub pass_count: u32,
    /// The number of distinct keys in the current window, over all passes.
    pub distinct_count: u64,
    pub position: PassPosition,
    /// The position before the latest page.
    pub previous_position: Option<PassPosition>,
}

/// A position in one pass over one window.
#[derive(Clone, Debug, Default)]
pub struct PassPosition {
    pub page_count: u32,
    pub cursor: Option<String>,
    pub hash: Option<String>,
    /// The number of items in the responses, and the number that remained after filtering.
    pub listed_count: u64,
    pub accepted_count: u64,
    /// The times of the first and the latest item.
    pub time_range: Option<(Timestamp, Timestamp)>,
    pub is_out_of_order: bool,
}

impl ListingCursor {
    pub fn from_windows(windows: &[Window]) -> Self {
        Self { windows: windows.into(), ..Self::default() }
    }

    /// Returns the current window, or `None` if the listing is complete.
    pub fn get_current_window(&self) -> Option<Window> {
        self.windows.last().copied()
    }

    /// Returns the part of the earliest remaining window that is not listed yet, as far as the
    /// order of the items' times shows.
    pub fn get_remaining_window(&self) -> Option<Window> {
        let last_time = self
            .position
            .time_range
            .filter(|_| !self.position.is_out_of_order)
            .map(|(_, last)| last);
        self.windows.iter().min_by_key(|window| window.from).map(|window| Window {
            from: last_time.filter(|time| window.contains(*time)).unwrap_or(window.from),
            ..*window
        })
    }

    pub fn get_page_cursor(&self) -> Option<&str> {
        self.position.cursor.as_deref()
    }

    pub fn get_page_number(&self) -> u32 {
        self.position.page_count + 1
    }

    /// Rewinds by one page. After an interruption the latest page is requested again, since the
    /// list may have shifted.
    pub fn rewind_page(&mut self) {
        if let Some(previous) = self.previous_position.take() {
            self.position = previous;
        }
    }

    /// Restarts the current window, for example after a cursor has expired. Returns `false` once
    /// the pass count reaches `MAX_PASSES`.
    pub fn restart_window(&mut self) -> bool {
        self.position = PassPosition::default();
        self.previous_position = None;
        self.pass_count += 1;
        self.pass_count < MAX_PASSES
    }

    /// Advances past `page`, which has `new_key_count` keys that are new in the current window. An
    /// error means that the listing cannot be completed.
    pub fn advance_page(
        &mut self,
        page: &ListedPage,
        new_key_count: u64,
        cap: Option<u64>,
    ) -> Result<(), SourceError> {
        let is_same_cursor = page.next_cursor.is_some() && page.next_cursor == self.position.cursor;
        if is_same_cursor || (page.hash.is_some() && page.hash == self.position.hash) {
            return Err(SourceError::RepeatedPage);
        }
        self.previous_position = Some(self.position.clone());
        self.distinct_count += new_key_count;
        self.position.record_page(page);
        let accepted_count = self.position.accepted_count;
        let distinct_count = self.distinct_count;
        if cap.is_some_and(|cap| self.position.listed_count >= cap) {
            return self.split_window();
        }
        match page.next_cursor {
            Some(_) if accepted_count > 3 * distinct_count + 1000 => {
                Err(SourceError::RepeatedItems)
            }
            Some(_) => Ok(()),
            None if distinct_count >= accepted_count => {
                self.replace_window(&[]);
                Ok(())
            }
            // A repeated item may have displaced another, so the window needs another pass.
            None if self.restart_window() => Ok(()),
            None => Err(SourceError::UnstableOrder {
                accepted_count,
                pass_count: MAX_PASSES,
                distinct_count,
            }),
        }
    }

    /// Returns the percentage of `full_window` that is listed, estimated from the items' times.
    pub fn get_percent(&self, full_window: Window) -> u8 {
        let remaining: Duration = self.windows.iter().map(|window| window.get_duration()).sum();
        let listed_duration = self.position.time_range.map_or(Duration::ZERO, |(first, last)| {
            last.duration_since(first).max(first.duration_since(last))
        });
        let remaining_percent = (remaining.saturating_sub(listed_duration).as_micros() * 100)
            .div_ceil(full_window.get_duration().as_micros().max(1));
        100 - remaining_percent.clamp((!self.windows.is_empty()).into(), 100) as u8
    }

    fn split_window(&mut self) -> Result<(), SourceError> {
        let Window { from, to } = self.get_current_window().unwrap_or_default();
        let is_ordered =
            !self.position.is_out_of_order && self.distinct_count >= self.position.accepted_count;
        let last_time = self
            .position
            .time_range
            .map(|(_, last)| last.truncate_to_second())
            .filter(|last| is_ordered && (from + SECOND..to).contains(last));
        let middle = (from + to.duration_since(from) / 2).truncate_to_second();
        match last_time {
            Some(last_time) => self.replace_window(&[Window { from: last_time, to }]),
            None if middle > from => {
                self.replace_window(&[Window { from: middle, to }, Window { from, to: middle }])
            }
            None => {
                return Err(SourceError::CapExceeded { second: from });
            }
        }
        Ok(())
    }

    fn replace_window(&mut self, replacements: &[Window]) {
        self.windows.pop();
        self.windows.extend(replacements);
        *self = Self {
            windows: std::mem::take(&mut self.windows),
            window_index: self.window_index + 1,
            ..Self::default()
        };
    }
}

impl PassPosition {
    fn record_page(&mut self, page: &ListedPage) {
        self.cursor = page.next_cursor.clone();
        self.hash = page.hash.clone();
        self.page_count += 1;
        self.listed_count += page.item_count;
        self.accepted_count += page.items.len() as u64;
        for time in page.items.iter().filter_map(|item| item.time) {
            let (_, last) = self.time_range.get_or_insert((time, time));
            self.is_out_of_order |= time < std::mem::replace(last, time);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_second_window_at_cap_is_an_error() {
        let from = Timestamp::default();
        let mut cursor = ListingCursor::from_windows(&[Window { from, to: from + SECOND }]);
        let page = ListedPage { items: Vec::new(), item_count: 5, next_cursor: None, hash: None };
        let result = cursor.advance_page(&page, 0, Some(5));
        assert!(matches!(result, Err(SourceError::CapExceeded { second }) if second == from));
    }
}
