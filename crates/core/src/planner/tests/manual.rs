use std::collections::BTreeMap;

use super::fixture::Setup;
use crate::planner::causes::{self, Effect};

const FINDINGS: &str = include_str!("../../../../../docs/findings.md");

/// The cells of each table row that starts with a name in backticks, by that name.
fn rows(text: &str) -> BTreeMap<&str, Vec<&str>> {
    let rows = text.lines().filter_map(|line| line.strip_prefix("| `")?.strip_suffix(" |")?.split_once("` | "));
    rows.map(|(name, cells)| (name, cells.split(" | ").collect())).collect()
}

#[test]
fn the_manual_gives_exactly_the_finding_codes_each_with_its_effect_cause_and_remedy() {
    let (codes, _) = FINDINGS.split_once("## System checks").unwrap();
    let mut rows = rows(codes);
    for cause in causes::ALL {
        let effect = match cause.effect {
            Effect::Stops => "run",
            Effect::StopsUnlessAccepted => "run, acceptable",
            Effect::Unsuitable => "queue",
            Effect::UnsuitableUnlessAccepted => "queue, acceptable",
            Effect::StopsIfLimited => "warning, or run",
            Effect::Warns => "warning",
            Effect::Informs => "info",
        };
        let cells = rows.remove(cause.code).unwrap_or_default();
        assert!(matches!(cells[..], [listed, _, _] if listed == effect), "{}: {cells:?}", cause.code);
    }
    assert_eq!(rows, BTreeMap::new());
}

#[test]
fn the_manual_names_every_system_check() {
    let rows = rows(FINDINGS);
    for check in Setup::new().plan().plan.checks {
        assert!(rows.contains_key(check.name.as_str()), "{}", check.name);
    }
}
