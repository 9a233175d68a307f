use proptest::{prelude::*, sample::Index};
use quorate_proto::v1::{CheckStatus, Options, Plan, Vhost};
use serde_json::{Value, json};

use super::{interpret, limits, parse};
use crate::planner::{Thresholds, plan, tests::seeded};

fn cluster_export() -> Value {
    json!({
        "rabbit_version": "3.13.7",
        "users": [{"name": "app", "password_hash": "SECRET"}],
        "vhosts": [{"name": "shop", "metadata": {"default_queue_type": "classic"}}, {"name": "shop_eu"}],
        "parameters": [
            {"vhost": "shop", "component": "shovel", "name": "feed", "value": {"src-uri": "amqp://app:SECRET@mq"}},
            {"vhost": "shop", "component": "operator_policy", "name": "cap", "value":
                {"pattern": "", "apply-to": "classic_queues", "priority": 0, "definition": [["max-length", 9]]}},
        ],
        "policies": [{"vhost": "shop", "name": "ha", "pattern": "^(?!amq\\.)", "definition": {"ha-mode": "all"}}],
        "queues": [
            {"vhost": "shop", "name": "eu_orders", "durable": true, "auto_delete": false, "arguments": []},
            {"vhost": "shop_eu", "name": "orders", "arguments": {"x-queue-type": "quorum"}},
        ],
        "exchanges": [{"vhost": "shop", "name": "events", "type": "topic"}],
        "bindings": [{"vhost": "shop", "source": "events", "destination": "eu_orders", "destination_type": "queue"}],
    })
}

fn plans(bytes: &[u8]) -> Result<Vec<Plan>, String> {
    let inventories = parse(bytes).map_err(|error| format!("{error:#}"))?;
    Ok(inventories.iter().map(|inventory| plan(inventory, &Options::default(), &Thresholds::default()).plan).collect())
}

#[test]
fn a_cluster_export_is_planned_host_by_host_and_says_what_it_could_not_check() {
    let plans = plans(cluster_export().to_string().as_bytes()).unwrap();
    assert_eq!(
        plans.iter().map(|plan| (&*plan.vhost, plan.ready)).collect::<Vec<_>>(),
        [("shop", false), ("shop_eu", true)]
    );
    let codes: Vec<_> = plans[0].findings.iter().map(|finding| &finding.code).collect();
    assert_eq!(codes, ["name-collision", "policy-change", "link-paused", "redeclaration"]);
    let made: Vec<_> = plans[0].checks.iter().filter(|check| check.status() != CheckStatus::Unchecked).collect();
    assert_eq!(made.iter().map(|check| &check.name).collect::<Vec<_>>(), ["queue_suitability"]);
    assert_eq!((plans[0].totals.unwrap().messages, plans[0].estimated_outage), (None, None));
}

#[test]
fn an_old_export_of_one_host_is_read_however_it_was_saved() {
    let text = r#"{"rabbit_version": "3.6.16", "queues": [{"name": "café", "durable": true, "arguments": {}}],
        "policies": [{"vhost": "shop", "name": "ha", "pattern": "", "apply-to": "all", "definition": {"ha-mode": "all"}}]}"#;
    let expected = plans(text.as_bytes()).unwrap();
    assert_eq!((&*expected[0].vhost, expected[0].totals.unwrap().migrating), ("shop", 1));
    assert_eq!(expected[0].findings[0].code, "upgrade-first");
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(plans(marked.as_bytes()).unwrap(), expected);
    assert_eq!(plans(&utf16).unwrap(), expected);
}

#[test]
fn bad_files_are_refused_with_the_cause() {
    for (text, cause) in [
        ("", "empty"),
        ("{}", "not an export"),
        ("[]", "expected an object"),
        ("{\"queues\": [\n{\"name\": \"a\"},\n]}", "line 3"),
        ("{\"queues\": [\n{\"durable\": true}]}", "missing field `name` at line 2"),
        (r#"{"queues": [{"name": "a"}], "vhosts": [{"name": "x"}, {"name": "y"}]}"#, "names none"),
        (r#"{"queues": [{"vhost": "X", "name": "a"}], "vhosts": [{"name": "x"}]}"#, "does not list"),
        (r#"{"policies": [{"pattern": "", "apply-to": "queue", "definition": {}}]}"#, "`queues`"),
        (r#"{"policies": [{"priority": "1"}]}"#, "a string, expected a number"),
        (r#"{"queues": ["amqp://app:SECRET@mq"]}"#, "a string, expected an object"),
        (&format!(r#"{{"queues": [{{"arguments": {{"a": {}"#, "[".repeat(100_000)), "recursion limit"),
    ] {
        let error = plans(text.as_bytes()).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn every_section_has_a_limit_and_so_have_arguments() {
    for (section, limit) in limits::SECTIONS {
        let error = plans(format!(r#"{{"{section}": [{}0]}}"#, "0,".repeat(limit)).as_bytes()).unwrap_err();
        assert!(error.contains(&format!("{section:?} is above the limit of {limit} entries")), "{error}");
    }
    let list = "0,".repeat(limits::MAX_NESTED_VALUES);
    let error = plans(format!(r#"{{"queues": [{{"arguments": {{"a": [{list}0]}}}}]}}"#).as_bytes()).unwrap_err();
    assert!(error.contains("above the limit of 1000000 values"), "{error}");
}

#[test]
fn too_many_policies_for_so_many_queues_are_refused() {
    let vhost = Vhost {
        queues: vec![Default::default(); 50_001],
        policies: vec![Default::default(); 10_000],
        ..Vhost::default()
    };
    assert!(limits::check_host(&vhost).unwrap_err().to_string().contains("limit of 500000000 pairs"));
}

#[test]
fn what_an_import_reads_in_its_own_way_is_noted() {
    let text = r#"{
        "vhosts": [{"name": "new", "metadata": {"default_queue_type": "quorum"}},
                   {"name": "old", "default_queue_type": "quorum"}],
        "policies": ["a comment", {"vhost": "old", "name": "p", "pattern": "first", "definition": {}},
                     {"vhost": "old", "name": "p", "pattern": "last", "pattern": "again", "definition": {}}],
        "queues": [{"vhost": "new", "name": "a", "type": "classic"}, {"vhost": "new", "name": "b"},
                   {"vhost": "new", "name": "c", "durable": false}, {"vhost": "new", "name": "amq.gen-d"},
                   {"vhost": "old", "name": "e", "type": "quorum"},
                   {"vhost": "old", "name": "e", "arguments": {"x-queue-type": "quorum"}},
                   {"vhost": "old", "name": "f", "auto_delete": true, "arguments": {"x-queue-type": "quorum"}}]}"#;
    let definitions = interpret(text.as_bytes()).unwrap();
    let hosts: Vec<_> = definitions.inventories.iter().filter_map(|inventory| inventory.vhost.as_ref()).collect();
    let types: Vec<_> =
        hosts.iter().flat_map(|host| &host.queues).map(|queue| (&*queue.name, &*queue.r#type)).collect();
    assert_eq!(types, [("a", "quorum"), ("b", "quorum"), ("c", "classic"), ("e", "classic")]);
    assert_eq!(hosts[1].policies.iter().map(|policy| &policy.pattern).collect::<Vec<_>>(), ["last"]);
    let notes = definitions.notes.join("\n");
    for expected in [
        r#"queue "a" in "new", and 1 more: with no x-queue-type"#,
        r#"queue "amq.gen-d" in "new": an import skips names"#,
        r#"queue "e" in "old": an import ignores "type""#,
        r#"queue "e" in "old": it is defined again"#,
        r#"queue "f" in "old": an import skips a quorum queue"#,
        r#"policy "p" in "old": it is defined again"#,
        r#"virtual host "old": an import ignores"#,
    ] {
        assert!(notes.contains(expected), "{notes}");
    }
    assert_eq!(interpret(cluster_export().to_string().as_bytes()).unwrap().notes, [""; 0]);
}

/// The JSON pointer of every value.
fn pointers(value: &Value, at: String) -> Vec<String> {
    let fields = value.as_object().into_iter().flatten().map(|(key, child)| (key.clone(), child));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, child)| (index.to_string(), child));
    fields.chain(items).flat_map(|(step, child)| pointers(child, format!("{at}/{step}"))).chain([at.clone()]).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn damaged_bytes_never_panic_or_show_a_secret(cuts in prop::collection::vec(any::<(Index, Option<u8>)>(), 1..4)) {
        let mut bytes = cluster_export().to_string().into_bytes();
        for (at, replacement) in cuts {
            let at = at.index(bytes.len());
            bytes.splice(at..=at, replacement);
        }
        let shown = format!("{:?}", plans(&bytes));
        prop_assert!(!shown.contains("SECRET"), "{shown}");
    }

    #[test]
    fn a_value_of_the_wrong_kind_never_panics_or_shows_a_secret(at in any::<Index>(), with in any::<Index>()) {
        let odd = [json!(null), json!(-1), json!(i64::MAX), json!(1e300), json!("("), json!([[]]), json!({}), json!(true)];
        let mut export = cluster_export();
        let pointer = at.get(&pointers(&export, String::new())).clone();
        *export.pointer_mut(&pointer).unwrap() = with.get(&odd).clone();
        let shown = format!("{:?}", plans(export.to_string().as_bytes()));
        prop_assert!(!shown.contains("SECRET"), "{shown}");
    }
}
