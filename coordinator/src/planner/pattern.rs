//! Matches names against the broker's regular expressions: PCRE, unanchored, over bytes read as Latin-1.

use std::{borrow::Cow, cell::RefCell, collections::BTreeSet};

use fancy_regex::{Assertion, Expr};
use regex_automata::{Input, MatchKind, PatternSet, meta, util::syntax};
use regex_syntax::hir::Hir;

/// Room for the automaton of a few thousand patterns.
const AUTOMATON_BYTES: usize = 256 << 20;

/// Many patterns, matched against a name in one pass.
pub struct Patterns {
    /// Holds every pattern, or a looser one in its place. Absent when they are too large.
    automaton: Option<meta::Regex>,
    /// For each pattern that was loosened, the real one.
    exact: Vec<Option<fancy_regex::Regex>>,
    unreadable: RefCell<BTreeSet<usize>>,
}

impl Patterns {
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Self {
        let (mut trees, mut exact, mut unreadable) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (position, pattern) in patterns.into_iter().enumerate() {
            let (tree, regex) = compile(&from_pcre(&latin1(pattern))).unwrap_or_else(|| {
                unreadable.insert(position);
                (Hir::fail(), None)
            });
            trees.push(tree);
            exact.push(regex);
        }
        let config = meta::Config::new()
            .match_kind(MatchKind::All)
            .dfa(false)
            .nfa_size_limit(Some(AUTOMATON_BYTES))
            .hybrid_cache_capacity(AUTOMATON_BYTES);
        let automaton = meta::Builder::new().configure(config).build_many_from_hir(&trees).ok();
        if automaton.is_none() {
            unreadable.extend(0..trees.len());
        }
        Self { automaton, exact, unreadable: unreadable.into() }
    }

    /// The positions of the patterns that match, in ascending order.
    pub fn matching(&self, name: &str) -> Vec<usize> {
        let Some(automaton) = &self.automaton else { return Vec::new() };
        let name = latin1(name);
        let mut candidates = PatternSet::new(self.exact.len());
        automaton.which_overlapping_matches(&Input::new(name.as_ref()), &mut candidates);
        let mut unreadable = self.unreadable.borrow_mut();
        let really_matches = |position: &usize| match &self.exact[*position] {
            None => true,
            // One that ran out of backtracking steps is not tried on thousands more names.
            Some(_) if unreadable.contains(position) => false,
            Some(regex) => regex.is_match(&name).unwrap_or_else(|_| {
                unreadable.insert(*position);
                false
            }),
        };
        candidates.iter().take(candidates.len()).map(|id| id.as_usize()).filter(really_matches).collect()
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

/// What the automaton looks for, and the backtracking pattern that has the last word if that is looser.
fn compile(pattern: &str) -> Option<(Hir, Option<fancy_regex::Regex>)> {
    // The automaton would read a possessive quantifier as two plain ones.
    let is_possessive = ["++", "*+", "?+", "}+"].iter().any(|quantifier| pattern.contains(quantifier));
    if let Some(tree) = syntax::parse(pattern).ok().filter(|_| !is_possessive) {
        return Some((tree, None));
    }
    let exact = fancy_regex::Regex::new(pattern).ok()?;
    Some((syntax::parse(&loosened(&Expr::parse_tree(pattern).ok()?.expr)).ok()?, Some(exact)))
}

/// A pattern without backtracking features that matches at least what this one does.
fn loosened(expr: &Expr) -> String {
    let join = |parts: &[Expr], separator| parts.iter().map(loosened).collect::<Vec<_>>().join(separator);
    match expr {
        Expr::Concat(parts) => join(parts, ""),
        Expr::Alt(parts) => format!("(?:{})", join(parts, "|")),
        Expr::Group(inner) | Expr::AtomicGroup(inner) => loosened(inner),
        Expr::Repeat { child, lo, .. } => format!("(?:{}){}", loosened(child), if *lo == 0 { '*' } else { '+' }),
        Expr::Any { .. }
        | Expr::Literal { .. }
        | Expr::Delegate { .. }
        | Expr::Assertion(Assertion::StartText | Assertion::EndText) => {
            let mut plain = String::new();
            expr.to_str(&mut plain, 2);
            plain
        }
        Expr::Empty | Expr::LookAround(..) | Expr::Assertion(_) => String::new(),
        _ => "(?s:.*)".into(),
    }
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
