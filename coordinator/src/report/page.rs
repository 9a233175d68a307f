//! Lines and tables that are safe to print.

use tabled::{builder::Builder, settings::Style};

use super::words::count;

/// Tables and lists stop here; JSON has everything.
pub const MAX_ROWS: usize = 20;

/// Makes characters that would steer a terminal, or reorder a line, visible. The result is still valid inside JSON.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Collects lines. Everything that it takes is made printable.
#[derive(Default)]
pub struct Page(pub String);

impl Page {
    pub fn line(&mut self, text: impl AsRef<str>) {
        self.0.push_str(printable(text.as_ref()).trim_end());
        self.0.push('\n');
    }

    pub fn heading(&mut self, text: impl AsRef<str>) {
        self.line("");
        self.line(text);
    }

    /// Text that may span lines, behind a label. Nothing for empty text.
    pub fn field(&mut self, label: &str, text: &str) {
        for (index, line) in text.lines().enumerate() {
            self.line(format!("{:width$}{line}", if index == 0 { label } else { "" }, width = label.len()));
        }
    }

    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: impl Iterator<Item = [String; N]>, limit: usize) {
        let mut rows = rows.fuse();
        let mut table = Builder::default();
        table.push_record(header);
        rows.by_ref().take(limit).for_each(|row| table.push_record(row.map(|cell| printable(&cell))));
        table.build().with(Style::blank()).to_string().lines().for_each(|line| self.line(format!(" {line}")));
        match rows.count() {
            0 => {}
            more => self.line(format!("  and {} more; --json lists all", count(more as u64))),
        }
    }
}
