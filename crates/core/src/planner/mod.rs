//! Turns an inventory and options into a plan.

mod assembly;
mod causes;
mod checklist;
mod checks;
mod declaration;
mod estimate;
mod findings;
mod groups;
mod hazards;
mod host;
mod keys;
mod options;
mod pattern;
mod placement;
mod policy;
mod release;
mod remedies;
mod routing;
mod selection;
#[cfg(test)]
pub(crate) mod tests;
mod topic;
mod unseen;
mod work;

use std::collections::HashMap;

use quorate_proto::v1::{Inventory, Move, Options, Work};

pub use assembly::Planned;
pub use checks::cluster::supports;
pub use estimate::estimate;
pub use findings::shell_word;
pub use options::{Thresholds, validate};
pub use policy::{Matcher, merge_policies};
pub use release::parse as parse_release;

use checklist::Checklist;
use findings::Findings;
use hazards::Hazards;
use host::Host;
use routing::Routes;
use selection::Selection;

/// Plans the migration of the inventory's virtual host.
pub fn plan(inventory: &Inventory, options: &Options, thresholds: &Thresholds) -> Planned {
    let mut findings = Findings::new(inventory, options, thresholds);
    let Some(vhost) = checks::cluster::readable(inventory, &mut findings) else {
        return assembly::unreadable(inventory, &findings);
    };
    let mut host = Host::new(vhost, inventory, options, thresholds);
    host.target_quorum();

    checks::cluster::check_nodes(inventory, &mut findings);
    checks::cluster::check_fitness(&host, &mut findings);
    checks::queues::check(&host, &mut findings);
    checks::replicas::check(&host, &mut findings);
    checks::policies::check(&host, &mut findings);
    checks::clients::check_consumers(&host, &mut findings);
    let (selection, work) = plan_moves(&host, &mut findings);
    checks::links::check_paused(&host, &selection, &mut findings);
    checks::redeclaration::check(&host, &selection, &mut findings);

    let mut planned = assembly::assemble(&host, &selection, work, findings, Checklist::Migration);
    if !host.is_on_4 {
        planned.plan.before_upgrade = checks::upgrade::remaining(&host, &selection);
    }
    planned
}

/// Whether accepting this finding gives up messages at one closing of the clients. That says nothing of a later one.
pub fn is_accepted_once(code: &str) -> bool {
    [&causes::AUTO_DELETE, &causes::AUTO_ACK, &causes::FRAGILE_LINK, &causes::MAY_EXPIRE]
        .iter()
        .any(|it| it.code == code)
}

/// Plans the way back for those of `migrated` that are now quorum queues. Only what would lose messages, copies or
/// settings, or make the move impossible, blocks.
pub fn plan_rollback(inventory: &Inventory, migrated: &[Move], options: &Options, thresholds: &Thresholds) -> Planned {
    let mut options = Options { queues: Vec::new(), batch_size: 0, skip_unsuitable: false, ..options.clone() };
    // A rollback takes no options, so what loses no message must not keep an operator from going back.
    let harmless = [&causes::INTERCEPTOR, &causes::DEATH_COUNT, &causes::UNKNOWN_EXCHANGE, &causes::STOMP_DESTINATION];
    options.accept.extend(harmless.map(|cause| cause.code.to_owned()));
    let options = &options;
    let mut findings = Findings::new(inventory, options, thresholds);
    let Some(vhost) = checks::cluster::readable(inventory, &mut findings) else {
        return assembly::unreadable(inventory, &findings);
    };
    let originals: HashMap<_, _> =
        migrated.iter().filter_map(|past| Some((past.queue.as_str(), past.source.as_ref()?))).collect();
    let mut host = Host::new(vhost, inventory, options, thresholds);
    host.target_originals(&originals);

    checks::cluster::check_nodes(inventory, &mut findings);
    checks::rollback::check(&host, &originals, &mut findings);
    let (selection, work) = plan_moves(&host, &mut findings);
    assembly::assemble(&host, &selection, work, findings, Checklist::Rollback)
}

/// Chooses among the queues that have a target, and makes the checks that any move needs, in either direction.
fn plan_moves(host: &Host, findings: &mut Findings) -> (Selection, Work) {
    let routes = Routes::new(host);
    let hazards = Hazards::new(host, &routes);
    hazards.check(findings);
    let selection = Selection::new(host, &routes, &hazards, findings);
    let mut work = work::build(host, &selection, findings);
    checks::login::check(host, &work.moves, findings);
    if !work.moves.is_empty() {
        checks::cluster::check_releases(host, findings);
        checks::adapter::check(host, &work, findings);
        checks::fence::check(host, findings);
        checks::republishing::check(host, &work.moves, findings);
        checks::links::check_fragile(host, findings);
    }
    work.keep_alive.retain(|_| host.abilities.keeps_queues_alive);
    (selection, work)
}
