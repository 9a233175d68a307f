use proptest::{prelude::*, sample::select};

use crate::planner::{
    pattern::{Patterns, escape},
    topic::Topics,
};

fn words(choices: &'static [&'static str]) -> impl Strategy<Value = Vec<&'static str>> {
    prop::collection::vec(select(choices), 0..5)
}

fn topic_matches(pattern: &[&str], key: &[&str]) -> bool {
    match (pattern, key) {
        (["#", rest @ ..], _) => (0..=key.len()).any(|skipped| topic_matches(rest, &key[skipped..])),
        ([word, rest @ ..], [first, others @ ..]) => (*word == "*" || word == first) && topic_matches(rest, others),
        _ => pattern.is_empty() && key.is_empty(),
    }
}

/// Each answer is that of `re:run/2` in Erlang 26.
#[test]
fn patterns_are_read_as_the_broker_reads_them() {
    for (pattern, matched, unmatched) in [
        (r"^[\w-.]+$", "a-b.c", "a,b"),
        (r"^[[:digit:]-z]+$", "1-z", "a"),
        (r"^\m[\A]\y$", "mAy", "may"),
        ("^a{,2}$", "a{,2}", "aa"),
        ("^a{ 2}$", "a{ 2}", "aa"),
        ("^caf..$", "café", "cafe"),
        (r"^\w+$", "menú", "menü"),
        (r"^[^\W]+$", "menú", "menü"),
        (r"men\b", "men.", "menü"),
        ("^[[:upper:]]", "é", "e"),
        (r"(?i)^\xe3", "é", "e"),
        ("(*UTF8)^caf.$", "café", "caféé"),
        ("^(a|ab)(?1)c", "aac", "aabc"),
        ("(?x) a # [ \n \\w", "aé", "a."),
        (r"(?i)\p{Lu}", "A", "a"),
        ("(?x)^Å$", "Å", "Ä"),
        (r"^\8", "8", "9"),
        ("a(*COMMIT)b", "ab", "acab"),
        ("a\0b", "a", "b"),
    ] {
        let patterns = Patterns::new([pattern]);
        let outcome = (patterns.matching(matched), patterns.matching(unmatched), patterns.unreadable());
        assert_eq!(outcome, (vec![0], vec![], vec![]), "{pattern}");
    }
}

#[test]
fn a_runaway_pattern_is_reported_and_not_tried_again() {
    let patterns = Patterns::new(["^(a+)+$", "((?1))", "a"]);
    assert_eq!(patterns.matching(&format!("{}!", "a".repeat(60))), [2]);
    assert_eq!(patterns.unreadable(), [0, 1]);
    assert_eq!(patterns.matching("a"), [2]);
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn the_topic_tree_finds_what_trying_each_binding_finds(
        patterns in prop::collection::vec(words(&["a", "b", "*", "#"]), 0..12), key in words(&["a", "b", "c"]),
    ) {
        let (keys, routing_key): (Vec<_>, _) = (patterns.iter().map(|words| words.join(".")).collect(), key.join("."));
        let mut found = Topics::new(keys.iter().map(String::as_str).zip(0..)).matching(&routing_key);
        found.sort();
        let expected: Vec<usize> = (0..patterns.len()).filter(|&at| topic_matches(&patterns[at], &key)).collect();
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn an_escaped_name_matches_only_itself(name in "[ -~é日]{1,12}", other in "[ -~é日]{1,3}") {
        let patterns = Patterns::new([format!("^(?:{})$", escape(&name)).as_str()]);
        prop_assert_eq!(patterns.matching(&name), [0]);
        prop_assert_eq!(patterns.matching(&other).is_empty(), name != other);
    }

    #[test]
    fn the_shortcut_for_a_plain_start_hides_no_match(
        parts in words(&["a", "ab", "b?", "b*", "a{0}", "a(?#)?", r"b\E*", "|", "(?i)", "."]),
        name in "[abA.]{0,6}",
    ) {
        let pattern = format!("^{}", parts.concat());
        let expected = pcre2::bytes::Regex::new(&pattern).unwrap().is_match(name.as_bytes()).unwrap();
        prop_assert_eq!(Patterns::new([pattern.as_str()]).matching(&name).len(), usize::from(expected));
    }

    #[test]
    fn no_pattern_makes_matching_panic(pattern in r"[\[\]\\^$(){}|?*+:<=!QEé1a-]{0,12}", name in "[aé1-]{0,8}") {
        let patterns = Patterns::new([pattern.as_str(), ""]);
        prop_assert!(patterns.matching(&name).contains(&1));
    }
}
