//! The warnings for moves that publish each message again. What blocks such a move is among the hazards.

use quorate_proto::v1::Move;

use crate::planner::{causes, findings::Findings, host::Host};

pub fn check(host: &Host, moves: &[Move], findings: &mut Findings) {
    if host.abilities.keeps_messages_whole {
        return;
    }
    if host.vhost.tracing {
        findings.add(causes::TRACING.on("virtual host", &host.vhost.name));
    }
    let is_needed =
        host.login_lacks("impersonator") && host.abilities.browses && moves.iter().any(|step| step.messages > 0);
    if let Some(login) = host.inventory.login.as_ref().filter(|_| is_needed) {
        findings.add(causes::NO_IMPERSONATOR.on("user", &login.name));
    }
    for step in moves.iter().filter(|step| step.target.iter().any(|target| target.message_ttl)) {
        findings.add(causes::TTL_RESTARTS.on("queue", &step.queue));
    }
}
