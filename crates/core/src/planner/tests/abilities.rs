use quorate_proto::v1::*;
use serde_json::json;

use super::fixture::{Setup, dead_letters_to};
use crate::definitions;
use crate::model::PROBE_ABILITIES;
use crate::planner::{plan, validate};

fn lacking(setup: &mut Setup, ability: fn(&mut Abilities) -> &mut bool) {
    *ability(setup.inventory.abilities.insert(PROBE_ABILITIES)) = false;
}

#[test]
fn only_an_adapter_that_publishes_again_meets_what_comes_of_that() {
    let mut setup = Setup::new();
    setup.accept(&["message-ttl"]);
    setup.vhost.tracing = true;
    setup.health(0).overwriting_interceptors = vec!["set_header_timestamp".into()];
    setup.health(0).death_counts_restart = true;
    setup.login().permissions.as_mut().unwrap().configure = "^(?!quorate)".into();
    setup.queue("huge", 20_000_000, json!({}));
    setup.queue("timed", 1, json!({"x-message-ttl": 1000}));
    setup.queue("work", 1, dead_letters_to("work"));
    setup.bind("amq.topic", "#", "work");
    setup.consume("work").protocol = "STOMP".into();
    setup.consume("work").client_name = "Shovel far".into();
    let queue = Some(QueueName { vhost: "shop".into(), name: "work".into() });
    let shovel = ShovelSource { shovel: "near".into(), queue, local: true, follows_exchange: true };
    setup.inventory.shovel_sources.push(shovel);
    let mentions_exchange = |setup: &Setup| setup.plan().plan.limits.iter().any(|limit| limit.contains("exchange"));

    assert_eq!(setup.plan().moved(), ["huge", "timed", "work"]);
    assert_eq!(setup.plan().codes(Severity::Warning), [""; 0]);
    assert!(!mentions_exchange(&setup));

    lacking(&mut setup, |abilities| &mut abilities.keeps_messages_whole);
    let blockers =
        "permissions shovel-exchange impersonator-needed interceptor death-count possible-shovel stomp-destination";
    assert_eq!(setup.blockers().join(" "), blockers);
    assert_eq!(setup.plan().codes(Severity::Warning), ["no-impersonator", "ttl-restarts", "tracing"]);
    assert!(mentions_exchange(&setup));
}

#[test]
fn a_code_that_cannot_arise_can_still_be_accepted() {
    let mut setup = Setup::new();
    setup.queue("orders", 1, json!({}));
    setup.accept(&["interceptor", "death-count", "possible-shovel", "stomp-destination"]);
    assert_eq!(validate(&setup.options), Ok(()));
    assert_eq!(setup.plan().moved(), ["orders"]);
}

#[test]
fn bindings_that_amqp_cannot_carry_move_only_if_they_are_kept_whole() {
    let mut setup = Setup::new();
    for (queue, key) in [("mqtt-subscription-doorqos1", "door".into()), ("readings", "k".repeat(256))] {
        setup.queue(queue, 1, json!({}));
        setup.bind("amq.topic", &key, queue);
    }
    let options = Argument { name: "mqtt_subscription_opts".into(), term: vec![131], ..Argument::default() };
    setup.vhost.bindings[0].arguments.push(options);
    assert_eq!(setup.plan().step("mqtt-subscription-doorqos1").bindings, setup.vhost.bindings[..1]);

    lacking(&mut setup, |abilities| &mut abilities.keeps_bindings_whole);
    assert_eq!(setup.blockers(), ["mqtt-session", "not-amqp"]);
}

#[test]
fn an_adapter_that_cannot_browse_consumes_every_backlog() {
    let mut setup = Setup::new();
    setup.queue("empty", 0, json!({}));
    setup.queue("orders", 1, json!({}));
    assert!(setup.plan().work.moves.iter().all(|step| step.browsable));
    lacking(&mut setup, |abilities| &mut abilities.browses);
    assert_eq!(setup.plan().work.moves.iter().filter(|step| !step.browsable).count(), 2);
}

#[test]
fn the_impersonator_tag_blocks_only_what_cannot_be_browsed() {
    let mut setup = Setup::new();
    lacking(&mut setup, |abilities| &mut abilities.keeps_messages_whole);
    setup.queue("empty", 0, json!({}));
    setup.queue("small", 300_000, json!({}));
    assert!(setup.plan().plan.ready);
    setup.queue("large", 20_000_000, json!({}));
    assert_eq!(setup.plan().finding("impersonator-needed").count, 1);
    setup.inventory.abilities = None;
    assert_eq!(setup.plan().finding("impersonator-needed").count, 2);
}

#[test]
fn keeping_an_auto_delete_exchange_alive_needs_an_exchange_of_quorates_own() {
    let mut setup = Setup::new();
    setup.login().permissions.as_mut().unwrap().configure = "^(?!quorate)".into();
    setup.queue("orders", 1, json!({}));
    setup.exchange("events", "fanout").auto_delete = true;
    assert!(setup.plan().plan.ready);
    setup.bind("events", "", "orders");
    assert_eq!(setup.blockers(), ["permissions"]);
}

#[test]
fn a_definitions_file_is_planned_for_the_probe() {
    let export = json!({
        "queues": [{"name": "mqtt-subscription-doorqos1", "durable": true}],
        "policies": [{"name": "ha", "pattern": "", "definition": {"ha-mode": "all"}}],
        "bindings": [{"source": "amq.topic", "destination": "mqtt-subscription-doorqos1", "routing_key": "door",
                      "destination_type": "queue", "arguments": {"x-binding-key": "door"}}],
    });
    let mut inventory = definitions::parse(export.to_string().as_bytes()).unwrap().remove(0);
    let planned = |inventory: &Inventory| plan(inventory, &Options::default(), &Default::default());
    assert!(planned(&inventory).plan.ready);
    inventory.abilities = None;
    assert_eq!(planned(&inventory).codes(Severity::Blocker), ["mqtt-session"]);
}
