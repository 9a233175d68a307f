//! Matches names against the broker's regular expressions: PCRE, unanchored, over bytes read as Latin-1.

use std::{borrow::Cow, cell::RefCell, collections::BTreeSet};

use regex_automata::{Input, MatchKind, PatternSet, meta, util::syntax};

/// Room for the automaton of a few thousand patterns.
const AUTOMATON_BYTES: usize = 256 << 20;

/// Many patterns, matched against a name in one pass where their syntax allows it.
pub struct Patterns {
    /// The patterns without lookaround or backreferences, and the position of each among all.
    automaton: Option<(meta::Regex, Vec<usize>)>,
    backtracking: Vec<(usize, fancy_regex::Regex)>,
    unreadable: RefCell<BTreeSet<usize>>,
}

impl Patterns {
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Self {
        let (mut trees, mut positions, mut backtracking) = (Vec::new(), Vec::new(), Vec::new());
        let mut unreadable = BTreeSet::new();
        for (position, pattern) in patterns.into_iter().enumerate() {
            let pattern = from_pcre(&latin1(pattern));
            // The automaton would read a possessive quantifier as two plain ones.
            let is_possessive = ["++", "*+", "?+", "}+"].iter().any(|quantifier| pattern.contains(quantifier));
            if let Some(tree) = syntax::parse(&pattern).ok().filter(|_| !is_possessive) {
                trees.push(tree);
                positions.push(position);
            } else if let Ok(regex) = fancy_regex::Regex::new(&pattern) {
                backtracking.push((position, regex));
            } else {
                unreadable.insert(position);
            }
        }
        let config = meta::Config::new()
            .match_kind(MatchKind::All)
            .dfa(false)
            .nfa_size_limit(Some(AUTOMATON_BYTES))
            .hybrid_cache_capacity(AUTOMATON_BYTES);
        let automaton = meta::Builder::new().configure(config).build_many_from_hir(&trees).ok();
        if automaton.is_none() {
            unreadable.extend(&positions);
        }
        Self { automaton: automaton.map(|regex| (regex, positions)), backtracking, unreadable: unreadable.into() }
    }

    /// The positions of the patterns that match, in ascending order.
    pub fn matching(&self, name: &str) -> Vec<usize> {
        let name = latin1(name);
        let mut found = Vec::new();
        if let Some((regex, positions)) = &self.automaton {
            let mut set = PatternSet::new(positions.len());
            regex.which_overlapping_matches(&Input::new(name.as_ref()), &mut set);
            found.extend(set.iter().take(set.len()).map(|id| positions[id.as_usize()]));
        }
        let mut unreadable = self.unreadable.borrow_mut();
        for (position, regex) in &self.backtracking {
            // One that ran out of backtracking steps once is not tried on thousands more names.
            if unreadable.contains(position) {
                continue;
            }
            match regex.is_match(&name) {
                Ok(matches) => found.extend(matches.then_some(*position)),
                Err(_) => drop(unreadable.insert(*position)),
            }
        }
        found.sort_unstable();
        found
    }

    /// The patterns that could not be compiled, or gave up on a name so far.
    pub fn unreadable(&self) -> Vec<usize> {
        self.unreadable.borrow().iter().copied().collect()
    }
}

/// A pattern that matches exactly this text.
pub fn escape(text: &str) -> String {
    text.chars().flat_map(|c| r"\^$.|?*+()[]{}".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

fn latin1(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.bytes().map(char::from).collect() }
}

/// Rewrites what PCRE and Rust's syntax both accept but read differently, and PCRE's quoting.
fn from_pcre(pattern: &str) -> String {
    let mut out = String::new();
    let mut rest = pattern;
    // Where the members of the open character class start in `out`.
    let mut class: Option<usize> = None;
    while let Some(c) = take(&mut rest) {
        match (c, class) {
            ('\\', _) => match take(&mut rest) {
                Some('Q') => {
                    let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                    out += &escape(quoted);
                    rest = after;
                }
                Some('Z') => out += r"\z",
                Some('h') => out += r"[\t \xA0]",
                Some('H') => out += r"[^\t \xA0]",
                Some(literal) if matches!(literal, '<' | '>') || !literal.is_ascii() => out.push(literal),
                escaped => out.extend(['\\'].into_iter().chain(escaped)),
            },
            ('[', None) => {
                out.push('[');
                if let Some(after) = rest.strip_prefix('^') {
                    out.push('^');
                    rest = after;
                }
                class = Some(out.len());
            }
            ('[', Some(_)) => match rest.split_once(":]").filter(|_| rest.starts_with(':')) {
                Some((name, after)) => {
                    out += &format!("[{name}:]");
                    rest = after;
                }
                None => out += r"\[",
            },
            (']', Some(start)) if out.len() > start => {
                out.push(']');
                class = None;
            }
            (']' | '&' | '~', Some(_)) => out.extend(['\\', c]),
            ('-', Some(_)) if out.ends_with('-') => out += r"\-",
            _ => out.push(c),
        }
    }
    out
}

fn take(rest: &mut &str) -> Option<char> {
    let mut chars = rest.chars();
    let first = chars.next();
    *rest = chars.as_str();
    first
}
