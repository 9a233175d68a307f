//! Queues, bindings and limits are as they were, and nothing else is there.

use super::case::{Case, Verdict, require};
use super::known;
use crate::cluster::{NODES, Settings};
use crate::lock;
use crate::trial::mishaps::Mishap;
use crate::trial::scene::{OTHER_LIMITS, OTHER_VHOST, TICKS, VHOST};

pub fn is_kept(case: &Case) -> Verdict {
    for fixture in case.scene.queues.iter().filter(|fixture| !case.record.has_deleted(&fixture.name)) {
        let name = &fixture.name;
        let Some(queue) = case.state.queue(VHOST, name) else { return Err(format!("{name} is missing")) };
        require!(case.state.answers(queue), "{name} has no leader");
        let settings = Settings { quorum: fixture.settings.quorum, ..queue.settings.clone() };
        require!(settings == fixture.settings, "{name} has the settings {settings:?}");

        let routes = case.state.routes.iter().filter(|route| route.leads_to(VHOST, name, false));
        let mut sources: Vec<_> = routes.map(|route| route.binding.source.as_str()).collect();
        // A binding that is made between the last look at a queue and its deletion goes with it.
        if case.record.has_hit(name, &[Mishap::OperatorBinds]) {
            require!(sources.contains(&TICKS) || case.state.unseen_bindings > 0, "{name} has lost its later binding");
            sources.retain(|&source| source != TICKS);
        }
        let wanted = Vec::from_iter(Some(fixture.exchange).filter(|exchange| !exchange.is_empty()));
        require!(sources == wanted, "{name} is bound to {sources:?}, and not to {wanted:?}");
    }
    Ok(())
}

pub fn limits_are_back(case: &Case) -> Verdict {
    let limits = case.state.vhosts.get(VHOST).map(|vhost| vhost.limits);
    require!(limits == Some(case.scene.limits), "the virtual host has {limits:?}");
    Ok(())
}

pub fn others_are_untouched(case: &Case) -> Verdict {
    let (vhost, queue) = (&case.state.vhosts[OTHER_VHOST], case.state.queue(OTHER_VHOST, "a"));
    require!(vhost.limits == OTHER_LIMITS && vhost.default_queue_type.is_empty(), "another virtual host was changed");
    let is_whole =
        queue.is_some_and(|queue| !queue.settings.quorum && queue.label.is_empty() && queue.ready.len() == 1);
    require!(is_whole, "another virtual host's queue was changed");
    let is_connected = case.applications.bystander.is_some_and(|client| case.state.is_connected(client));
    require!(is_connected || case.brokers_died(), "another virtual host's client was closed");
    Ok(())
}

pub fn nothing_is_left(case: &Case) -> Verdict {
    let queues = case.queues().map(|queue| &queue.name).filter(|name| case.scene.queue(name).is_none());
    let exchanges = case.state.exchanges.iter().map(|it| &it.name).filter(|name| name.starts_with("quorate."));
    // An exchange's name holds the run's id, which the engine draws by itself.
    let mut left: Vec<_> = queues.cloned().chain(exchanges.map(|_| "an exchange".into())).collect();
    let spooled = (0..NODES.len()).filter(|&node| !lock(&case.machines.spools[node]).keys().is_empty());
    left.extend(spooled.map(|node| format!("a spool on {}", NODES[node])));
    require!(left.is_empty() || known::leaves_a_stage(case), "these are left behind: {left:?}");
    Ok(())
}
