//! Matches names against the broker's regular expressions: PCRE, unanchored, over bytes read as Latin-1.

mod dialect;

use std::borrow::Cow;
use std::cell::Cell;

use pcre2::bytes::{Regex, RegexBuilder};

/// A tenth of the broker's own limit on backtracking, past which it takes a name not to match.
const LIMIT: &str = "(*LIMIT_MATCH=1000000)";

/// Far beyond what the broker can compile.
const MAX_PATTERN_BYTES: usize = 1 << 20;
/// The planner keeps every match, so this bounds its memory when hundreds of policies each match every queue.
const MAX_MATCHES: usize = 20_000_000;

/// Many patterns, each tried on a name.
pub struct Patterns {
    all: Vec<Pattern>,
    matches_left: Cell<usize>,
}

struct Pattern {
    /// Every matching name starts with this, which spares most calls when there are thousands of policies.
    prefix: String,
    regex: Option<Regex>,
    reads_utf8: bool,
    /// One that ran out of backtracking steps is not tried on thousands more names.
    gave_up: Cell<bool>,
}

impl Patterns {
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Self {
        Self { all: patterns.into_iter().map(Pattern::new).collect(), matches_left: MAX_MATCHES.into() }
    }

    /// The positions of the patterns that match, in ascending order.
    pub fn matching(&self, name: &str) -> Vec<usize> {
        let bytes = latin1(name);
        let found = self.positions(|pattern| pattern.matches(if pattern.reads_utf8 { name } else { &bytes }));
        match self.matches_left.get().checked_sub(found.len()) {
            Some(left) => self.matches_left.set(left),
            None => found.iter().for_each(|&position| self.all[position].gave_up.set(true)),
        }
        found
    }

    /// The patterns that could not be compiled, or gave up on a name so far.
    pub fn unreadable(&self) -> Vec<usize> {
        self.positions(|pattern| pattern.regex.is_none() || pattern.gave_up.get())
    }

    fn positions(&self, is_wanted: impl Fn(&Pattern) -> bool) -> Vec<usize> {
        self.all.iter().enumerate().filter(|(_, pattern)| is_wanted(pattern)).map(|(position, _)| position).collect()
    }
}

impl Pattern {
    fn new(pattern: &str) -> Self {
        // The broker hands PCRE a C string.
        let pattern = pattern.split('\0').next().unwrap_or_default();
        let reads_utf8 = dialect::asks_for(pattern, &["UTF", "UTF8"]);
        let spelled = (pattern.len() <= MAX_PATTERN_BYTES).then(|| dialect::respell(pattern, reads_utf8)).flatten();
        let regex = spelled.and_then(|text| {
            // Each byte becomes the character of that number, so that letters above ASCII have two cases.
            let text = if reads_utf8 { text.as_str().into() } else { latin1(&text) };
            RegexBuilder::new().utf(true).jit_if_available(true).build(&format!("{LIMIT}{text}")).ok()
        });
        Self { prefix: prefix(pattern).into(), regex, reads_utf8, gave_up: false.into() }
    }

    fn matches(&self, name: &str) -> bool {
        let Some(regex) = &self.regex else { return false };
        if self.gave_up.get() || !name.starts_with(&self.prefix) {
            return false;
        }
        let outcome = regex.is_match(name.as_bytes());
        self.gave_up.set(outcome.is_err());
        outcome.unwrap_or(false)
    }
}

/// A pattern that matches exactly this text.
pub fn escape(text: &str) -> String {
    text.chars().flat_map(|c| r"\^$.|?*+()[]{}".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// The plain characters after a leading `^`, less the last, which a quantifier could make optional.
fn prefix(pattern: &str) -> &str {
    let Some(rest) = pattern.strip_prefix('^').filter(|rest| !rest.contains('|')) else { return "" };
    let plain = rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"-_:/".contains(byte)).count();
    &rest[..plain.saturating_sub(1)]
}

fn latin1(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.bytes().map(char::from).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_that_match_more_than_can_be_kept_are_reported() {
        let patterns = Patterns { matches_left: 3.into(), ..Patterns::new(["", "a", "b"]) };
        assert_eq!((patterns.matching("a"), patterns.unreadable()), (vec![0, 1], vec![]));
        assert_eq!((patterns.matching("a"), patterns.unreadable()), (vec![0, 1], vec![0, 1]));
        assert!(patterns.matching("a").is_empty());
    }
}
