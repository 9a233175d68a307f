use proptest::{prelude::*, sample::Index};
use quorate_proto::v1::{CheckStatus, Options, Plan};
use serde_json::{Value, json};

use super::{MAX_FILE_BYTES, parse, read};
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
        ("[]", "a definitions export"),
        ("{\"queues\": [\n{\"name\": \"a\"},\n]}", "line 3"),
        ("{\"queues\": [\n{\"durable\": true}]}", "missing field `name` at line 2"),
        (r#"{"queues": [{"name": "a"}, {"name": "a"}]}"#, "defined twice"),
        (r#"{"queues": [{"name": "a"}], "vhosts": [{"name": "x"}, {"name": "y"}]}"#, "names none"),
        (r#"{"queues": [{"vhost": "X", "name": "a"}], "vhosts": [{"name": "x"}]}"#, "does not list"),
        (r#"{"policies": [{"pattern": "", "apply-to": "queue", "definition": {}}]}"#, "`queues`"),
        (r#"{"parameters": ["amqp://app:SECRET@mq"]}"#, "a string, expected a parameter"),
        (&format!(r#"{{"queues": [{{"arguments": {{"a": {}"#, "[".repeat(100_000)), "recursion limit"),
    ] {
        let error = plans(text.as_bytes()).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn an_oversize_file_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(MAX_FILE_BYTES + 1).unwrap();
    assert!(format!("{:#}", read(file.path()).unwrap_err()).contains("larger than 512 MiB"));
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
