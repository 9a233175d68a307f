//! Whether a quorum queue would be as well replicated as the mirrored one.

use quorate_proto::v1::Declaration;

use crate::planner::{
    causes,
    declaration::{Settings, integer},
    findings::Findings,
    host::Host,
    policy::json,
};

pub fn check(host: &Host, findings: &mut Findings) {
    // Behind the fence, a node may have been given up.
    let configured = host.quorum_group_size().map(|size| size as usize);
    let Some(configured) = configured.filter(|_| !host.thresholds.admitted) else { return };
    let mut most_wanted = 0;
    for (subject, target) in host.candidates() {
        let own = target.argument("quorum-initial-group-size").and_then(integer).and_then(|size| size.try_into().ok());
        let (wanted, replicas) = (copies(host, &subject.now), own.unwrap_or(configured).min(members(host).count()));
        let measured = format!("{wanted} copies now, {replicas} afterwards");
        if replicas < wanted {
            most_wanted = most_wanted.max(wanted);
            findings.add_for(subject.id, subject.shows(&causes::FEWER_REPLICAS).measured(measured));
        } else if replicas == 2 {
            findings.add_for(subject.id, subject.shows(&causes::TWO_REPLICAS).measured(measured));
        }
    }
    // An argument would do too, but every client that declares the queue as quorum would have to repeat it.
    let raise = format!("rpc:multicall(application, set_env, [rabbit, quorum_cluster_size, {most_wanted}]).");
    findings.prescribe(&causes::FEWER_REPLICAS, [format!("rabbitmqctl eval '{raise}'")]);
}

/// How many copies its policy gives a classic queue on today's nodes, the leader's included.
pub fn copies(host: &Host, classic: &Declaration) -> usize {
    let parameters = classic.effective_policy.get("ha-params").map(json).unwrap_or_default();
    let asked = match classic.text("ha-mode") {
        _ if host.is_on_4 => 1,
        Some("all") => usize::MAX,
        Some("exactly") => parameters.as_u64().and_then(|count| count.try_into().ok()).unwrap_or(usize::MAX),
        Some("nodes") => {
            members(host).filter(|node| parameters.as_array().into_iter().flatten().any(|named| named == node)).count()
        }
        _ => 1,
    };
    asked.min(members(host).count()).max(1)
}

fn members<'a>(host: &Host<'a>) -> impl Iterator<Item = &'a str> {
    host.inventory.nodes.iter().map(|node| node.name.as_str()).filter(|name| !name.is_empty())
}
