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
    fn a_loosened_pattern_hides_no_match(
        parts in words(&["a", "b+", "^", "$", "(?!ab)", "(?<=a)", "(a|b)\\1", "|", "a*+", "(?>a|ab){2}", "\\b", "."]),
        name in "[ab.]{0,6}",
    ) {
        let pattern = parts.concat();
        let expected = fancy_regex::Regex::new(&pattern).unwrap().is_match(&name).unwrap();
        prop_assert_eq!(Patterns::new([pattern.as_str()]).matching(&name).len(), usize::from(expected));
    }

    #[test]
    fn no_pattern_makes_matching_panic(pattern in r"[\[\]\\^$(){}|?*+:<=!QEé1a-]{0,12}", name in "[aé1-]{0,8}") {
        let patterns = Patterns::new([pattern.as_str(), ""]);
        prop_assert!(patterns.matching(&name).contains(&1));
    }
}
