//! RabbitMQ's version numbers.

/// Major, minor and patch. None for text that does not start with the first two.
pub fn parse(version: &str) -> Option<[u32; 3]> {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)])
}

/// Whether the version is a 3.12 from before this patch.
pub fn is_3_12_before(version: &str, patch: u32) -> bool {
    matches!(parse(version), Some([3, 12, own]) if own < patch)
}

/// Whether it is RabbitMQ 4 or later.
pub fn is_4(version: &str) -> bool {
    parse(version).is_some_and(|[major, ..]| major >= 4)
}
