//! What closing clients would destroy, in any queue that they use.

use quorate_proto::v1::{Client, Fence};

use crate::planner::causes;
use crate::planner::declaration::{QUORUM, Settings};
use crate::planner::findings::{Findings, Observation};
use crate::planner::hazards::over_length_limit;
use crate::planner::host::{Host, Subject};

pub fn check(host: &Host, findings: &mut Findings) {
    closing(host).for_each(|seen| findings.add(seen));
    if host.options.fence() != Fence::Broker {
        return;
    }
    for vhost in &host.inventory.other_vhosts {
        let other = Host::new(vhost, host.inventory, host.options, host.thresholds);
        for mut seen in closing(&other).chain(other.subjects.iter().filter_map(expires)) {
            seen.sample.name += &format!(" in virtual host {}", vhost.name);
            findings.add(seen);
        }
    }
}

fn closing(host: &Host) -> impl Iterator<Item = Observation> {
    // A backlog comes and goes, so behind the fence it would stop runs at random.
    let in_flight = host.subjects.iter().filter(|_| !host.thresholds.admitted).filter_map(lost_in_flight);
    let clients = host.vhost.notable_clients.iter().filter_map(notable);
    host.subjects.iter().filter_map(lost_on_close).chain(in_flight).chain(clients).chain(perhaps_consumed(host))
}

/// Statistics show a consumer seconds late, or never.
fn perhaps_consumed(host: &Host) -> impl Iterator<Item = Observation> {
    let may_hide = !host.abilities.sees_inside && !host.thresholds.admitted && host.vhost.connections > 0;
    let at_risk =
        move |it: &&Subject| may_hide && it.queue.auto_delete && !it.ends_with_clients() && it.may_hold_messages();
    let seen = |subject: &Subject| subject.shows(&causes::AUTO_DELETE).measured("a backlog, and perhaps a consumer");
    host.subjects.iter().filter(at_risk).map(seen)
}

fn notable(client: &Client) -> Option<Observation> {
    let (cause, measured) = match client.will {
        Some(true) => (&causes::MQTT_WILL, "has a will"),
        None => (&causes::MQTT_WILL, "may have a will"),
        Some(false) if client.protocol == "stream" => (&causes::STREAM_CLIENT, ""),
        Some(false) => return None,
    };
    Some(cause.on("connection", &client.connection).measured(measured))
}

/// Messages wait for such a consumer only once every buffer on the way to it is full.
fn lost_in_flight(subject: &Subject) -> Option<Observation> {
    let ready =
        subject.queue.depth.map(|depth| depth.ready).filter(|&ready| ready > 0 && !subject.ends_with_clients())?;
    let consumer = subject.consumers.iter().find(|consumer| consumer.auto_ack)?;
    Some(subject.shows(&causes::AUTO_ACK).measured(format!("{ready} messages wait for {}", consumer.connection)))
}

fn lost_on_close(subject: &Subject) -> Option<Observation> {
    if !subject.ends_with_clients() {
        return requeue_drops(subject);
    }
    let is_loss = !subject.queue.exclusive && subject.may_hold_messages();
    let cause = if is_loss { &causes::AUTO_DELETE } else { &causes::ENDS_WITH_CLIENTS };
    let count = subject.messages().map_or("an unknown number of".into(), |count| count.to_string());
    Some(subject.shows(cause).measured(format!("{count} messages")))
}

/// Only the migrating host's queues are kept alive while their consumers are out.
fn expires(subject: &Subject) -> Option<Observation> {
    let is_at_risk = !subject.ends_with_clients() && !subject.consumers.is_empty() && subject.may_hold_messages();
    let expiry = subject.now.number("expires").filter(|_| is_at_risk)?;
    Some(subject.shows(&causes::EXPIRES_ELSEWHERE).measured(format!("expires {expiry}")))
}

fn requeue_drops(subject: &Subject) -> Option<Observation> {
    let now = &subject.now;
    let drops_head = match now.text("overflow") {
        Some("reject-publish") => false,
        Some("reject-publish-dlx") => now.r#type == QUORUM,
        _ => true,
    };
    let Some(depth) = &subject.queue.depth else {
        let is_at_risk =
            now.r#type != "stream" && drops_head && now.has_length_limit() && !subject.consumers.is_empty();
        return is_at_risk.then(|| subject.shows(&causes::REQUEUE_DROPS).measured("depth unknown"));
    };
    if depth.unacknowledged == 0 {
        return None;
    }
    if now.number("delivery-limit") == Some(0) {
        let measured = format!("{} unacknowledged", depth.unacknowledged);
        return Some(subject.shows(&causes::REQUEUE_DROPS).measured(measured).limit("delivery-limit 0"));
    }
    over_length_limit(subject, now, &causes::REQUEUE_DROPS).filter(|_| drops_head)
}
