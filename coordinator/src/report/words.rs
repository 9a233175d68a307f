//! Numbers, times and names as people read them.

use std::time::{Duration, UNIX_EPOCH};

use pbjson_types::Timestamp;

/// A generated enum's value as users see it: `RUN_STATUS_IN_PROGRESS` is `in_progress`.
pub fn word(value_name: &str, enum_prefix: &str) -> String {
    value_name.trim_start_matches(enum_prefix).to_lowercase()
}

pub fn count(number: impl Into<u64>) -> String {
    indicatif::HumanCount(number.into()).to_string()
}

pub fn counted(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

pub fn known<T>(value: Option<T>, show: impl Fn(T) -> String) -> String {
    value.map_or_else(|| "unknown".to_owned(), show)
}

pub fn seconds(duration: pbjson_types::Duration) -> f64 {
    duration.seconds as f64 + f64::from(duration.nanos) / 1e9
}

pub fn duration(duration: pbjson_types::Duration) -> String {
    match seconds(duration) {
        short if short < 120.0 => format!("{short:.1} s"),
        long => humantime::format_duration(Duration::from_secs(long as u64)).to_string(),
    }
}

/// `YYYY-MM-DD HH:MM:SS` in UTC.
pub fn time(at: Timestamp) -> String {
    const END_OF_YEAR_9999: i64 = 253_402_300_799;
    let at = UNIX_EPOCH + Duration::from_secs(at.seconds.clamp(0, END_OF_YEAR_9999).unsigned_abs());
    humantime::format_rfc3339_seconds(at).to_string().replace('T', " ").replace('Z', "")
}
