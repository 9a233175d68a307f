//! The planner's effective policies, against the broker's over hundreds of random policy sets.

use std::fs;

use anyhow::{Context, Result};
use quorate::definitions;
use quorate_core::planner;
use quorate_proto::v1::value::Kind;
use quorate_proto::v1::{Declaration, Options};
use quorate_tests::{Shape, table, text};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::runner::disposable;

const SETS: usize = 400;
/// Each exists twice, as `c:NAME` and `q:NAME`, and no pattern tells the twins apart.
const NAMES: [&str; 5] = ["orders", "orders.eu", "Mail<1>", "café", "a[b]&{x}"];
const PATTERNS: [&str; 30] = [
    "",
    ".*",
    "^..orders",
    "orders$",
    r"^..(?!orders\.)",
    r"(?<!\.e)u\Z|(?<=d)ers$",
    "(?i):mail",
    r"\<\d\>",
    r":\w+$",
    ":caf.$",
    ":caf..$",
    "é",
    "[é]$",
    r"\Q[b]&\E",
    "[[]b[]]",
    "[a&&z][[:punct:]]",
    "{x}",
    r"\beu\b",
    r"(r).*\1",
    ":[a-z]++s",
    ":[^.]{6}$",
    r"\h|\.",
    "(?P<n>eu|Mail)",
    "nothing",
    r":[\w-.]+$",
    r"caf\w",
    r"caf\b",
    "s{,1}$",
    r"(?i)\m",
    "o(*SKIP)(*FAIL)|e",
];

/// For each set: applies it, notes the broker's order of policies and each queue's effective policy, and clears it.
const APPLY_EACH_SET: &str = r#"
    {ok, Input} = file:read_file(File),
    Host = <<"/">>,
    Observe = fun(Set) ->
        [ok = rabbit_runtime_parameters:set_any(Host, Kind, Name, Value, <<"test">>)
         || #{<<"component">> := Kind, <<"name">> := Name, <<"value">> := Value} <- Set],
        Order = [proplists:get_value(name, P) || P <- rabbit_policy:list(Host) ++ rabbit_policy:list_op(Host)],
        Effective = [{element(4, amqqueue:get_name(Q)),
                      case rabbit_policy:effective_definition(Q) of
                          undefined -> #{};
                          Keys -> rabbit_data_coercion:to_map(Keys)
                      end} || Q <- rabbit_amqqueue:list(Host)],
        [ok = rabbit_runtime_parameters:clear_any(Host, Kind, Name, <<"test">>)
         || #{<<"component">> := Kind, <<"name">> := Name} <- Set],
        #{order => Order, effective => maps:from_list(Effective)}
    end,
    ok = file:write_file(File, rabbit_json:encode(lists:map(Observe, rabbit_json:decode(Input)))).
"#;

/// `known` lists the keys that this release of the broker takes in that kind of policy.
fn random_definition(random: &mut SmallRng, known: &str) -> Value {
    let amount = random.random_range(1..=4);
    let mut choices = vec![
        json!({"max-length": amount}),
        json!({"message-ttl": amount * 1000}),
        json!({"expires": amount * 3_600_000}),
        json!({"overflow": if amount < 3 { "drop-head" } else { "reject-publish" }}),
        json!({"delivery-limit": amount}),
        json!({"target-group-size": amount}),
        json!({"max-in-memory-length": amount}),
        json!({"queue-version": amount % 2 + 1}),
        json!({"consumer-timeout": amount * 60_000}),
        json!({"dead-letter-exchange": "failed"}),
        json!({"dead-letter-strategy": "at-most-once"}),
        json!({"queue-mode": "lazy"}),
        json!({"queue-master-locator": "client-local"}),
        json!({"queue-leader-locator": "balanced"}),
        json!({"max-age": "1D"}),
        json!({"alternate-exchange": "spare"}),
    ];
    choices.retain(|choice| choice.as_object().into_iter().flatten().all(|(key, _)| known.contains(key)));
    let mirroring = [
        json!({"ha-mode": "all", "ha-sync-mode": "automatic"}),
        json!({"ha-mode": "exactly", "ha-params": amount, "ha-sync-mode": "manual"}),
        json!({"ha-mode": "nodes", "ha-params": vec!["rabbit-0@localhost"; amount]}),
    ];
    let mirroring = mirroring.get(random.random_range(0..6));
    let count = random.random_range(usize::from(mirroring.is_none())..3);
    let parts = choices.sample(random, count).chain(mirroring);
    parts.filter_map(Value::as_object).flatten().map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn random_set(random: &mut SmallRng, known: &[String; 2]) -> Vec<Value> {
    let scopes = ["all", "queues", "queues", "classic_queues", "quorum_queues", "streams"];
    let policy = |name: usize, component: &str, value| json!({"name": format!("p{name}"), "component": component, "value": value});
    let fallback = json!({"pattern": "", "apply-to": "all", "priority": -1, "definition": {"ha-mode": "all"}});
    let mut set = vec![policy(0, "policy", fallback)];
    for name in 1..random.random_range(3..10) {
        let is_operator = random.random_bool(0.35);
        // Broad patterns make policies compete, and the others test the syntax.
        let patterns = if random.random_bool(0.4) { &PATTERNS[..3] } else { &PATTERNS };
        let value = json!({
            "pattern": patterns.choose(random),
            "apply-to": scopes[usize::from(is_operator)..].choose(random),
            "priority": random.random_range(0..3),
            "definition": random_definition(random, &known[usize::from(is_operator)]),
        });
        set.push(policy(name, if is_operator { "operator_policy" } else { "policy" }, value));
    }
    set
}

/// A definitions file with the classic twins, and the policies in the broker's order.
fn export(set: &[Value], order: &Value) -> Value {
    let (mut policies, mut parameters) = (Vec::new(), Vec::new());
    for name in order.as_array().into_iter().flatten() {
        for entry in set.iter().filter(|entry| entry["name"] == *name) {
            if entry["component"] == "policy" {
                let mut policy = entry["value"].clone();
                policy["name"] = name.clone();
                policies.push(policy);
            } else {
                parameters.push(entry.clone());
            }
        }
    }
    let queues = NAMES.map(|name| json!({"name": format!("c:{name}")}));
    json!({"queues": queues, "policies": policies, "parameters": parameters})
}

fn predicted(declaration: &Option<Declaration>) -> Result<Value> {
    let entries = declaration.iter().flat_map(|declaration| &declaration.effective_policy);
    entries
        .map(|(key, value)| match value.kind.clone().context("a key has no value")? {
            Kind::Integer(number) => Ok((key, json!(number))),
            Kind::Text(text) => Ok((key, json!(text))),
            Kind::Flag(flag) => Ok((key, json!(flag))),
            Kind::Other(other) => Ok((key, serde_json::from_str(&other)?)),
        })
        .collect()
}

#[test]
fn effective_policies_are_predicted_exactly() {
    // Mirroring keys apply just the same on one node, without mirrors starting and stopping thousands of times.
    disposable(Shape { nodes: 1, ..Shape::default() }, async |cluster| {
        let host = cluster.plain_vhost("/").await?;
        for name in NAMES {
            host.declare(&format!("c:{name}"), table([])).await?;
            host.declare(&format!("q:{name}"), table([("x-queue-type", text("quorum"))])).await?;
        }
        let keys_of = async |kind| cluster.nodes[0].eval(&format!("rabbit_registry:lookup_all({kind}).")).await;
        let known = [keys_of("policy_validator").await?, keys_of("operator_policy_validator").await?];
        assert!(known.iter().all(|keys| keys.contains("message-ttl")), "{known:?}");
        let mut random = SmallRng::seed_from_u64(3);
        let sets: Vec<_> = (0..SETS).map(|_| random_set(&mut random, &known)).collect();
        let file = cluster.directory().join("policies.json");
        fs::write(&file, json!(sets).to_string())?;
        cluster.nodes[0].eval(&format!("File = {file:?}, {APPLY_EACH_SET}")).await?;
        let observed: Vec<Value> = serde_json::from_slice(&fs::read(&file)?)?;

        let accept = ["policy-change", "message-ttl", "queue-expiry"].map(String::from).into();
        let options = Options { accept, ..Options::default() };
        let mut compared = 0;
        for (set, observed) in sets.iter().zip(observed) {
            let export = export(set, &observed["order"]);
            fs::write(&file, export.to_string())?;
            let inventory = &definitions::read(&file)?.inventories[0];
            let planned = planner::plan(inventory, &options, &planner::Thresholds::default());
            assert!(planned.plan.ready, "{:#?}", planned.plan.findings);
            for name in NAMES {
                let [classic, quorum] = ["c", "q"].map(|twin| &observed["effective"][format!("{twin}:{name}")]);
                let step =
                    planned.work.moves.iter().find(|step| step.queue[2..] == *name && step.source != step.target);
                assert_eq!(step.is_some(), classic.get("ha-mode").is_some(), "{name} in {export:#}");
                if let Some(step) = step {
                    assert_eq!(predicted(&step.source)?, *classic, "classic {name} in {export:#}");
                    assert_eq!(predicted(&step.target)?, *quorum, "quorum {name} in {export:#}");
                    compared += 1;
                }
            }
        }
        assert!(compared > 3 * SETS, "only {compared} queues were mirrored");
        Ok(())
    });
}
