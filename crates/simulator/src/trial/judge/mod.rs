//! Holds the simulated cluster to the five guarantees. Of Quorate's report it believes nothing: it checks it, and takes
//! from it only what the run admits to.

mod case;
mod known;
mod messages;
mod order;
mod report;
mod topology;

use quorate_proto::v1::RunStatus;

use self::case::Case;
pub use self::case::{Stop, Verdict};
use super::world::{Course, World};

fn with_case(world: &World, stops: &[Stop], judge: impl FnOnce(&Case) -> Verdict) -> Verdict {
    let (Course { record, applications, .. }, state) = (&mut *world.course(), &*world.cluster.state());
    let World { scene, machines, .. } = world;
    let case = Case { scene, machines, state, record, applications, stops, shortfalls: Default::default() };
    let verdict = judge(&case);
    for shortfall in case.shortfalls.into_inner() {
        record.tally.insert(("Trials with a known shortfall", shortfall.into()), 1);
    }
    verdict
}

/// Each time that the run has stopped, and all is up.
pub fn stop(world: &World, stops: &[Stop]) -> Verdict {
    with_case(world, stops, |case| {
        report::is_true(case)?;
        topology::others_are_untouched(case)?;
        let Some(Stop { run, .. }) = stops.last().filter(|stop| stop.run.status() != RunStatus::RollbackPending) else {
            return Ok(());
        };
        topology::limits_are_back(case)?;
        if run.kept_stages.is_empty() {
            messages::none_is_lost(case)?;
            messages::repeats_are_allowed(case)?;
            topology::is_kept(case)?;
            topology::nothing_is_left(case)?;
        }
        Ok(())
    })
}

/// Once the run is finished or undone. It empties the queues.
pub fn end(world: &World, stops: &[Stop]) -> Verdict {
    consume_everything(world);
    with_case(world, stops, |case| {
        messages::none_is_lost(case)?;
        messages::repeats_are_allowed(case)?;
        messages::all_are_as_sent(case)?;
        order::is_kept(case)?;
        order::redeliveries_are_marked(case)
    })?;
    let course = &mut *world.course();
    messages::tally(&world.cluster.state(), &mut course.record);
    Ok(())
}

/// All that can be said once the virtual host is gone.
pub fn others(world: &World) -> Verdict {
    with_case(world, &[], topology::others_are_untouched)
}

fn consume_everything(world: &World) {
    let applications = &mut world.course().applications;
    applications.stop(&mut world.cluster.state());
    // Emptying a queue uncovers dead letters for the next.
    for queue in world.scene.queues.iter().cycle().take(world.scene.queues.len().pow(2)) {
        applications.consume_all(&queue.name, &world.cluster);
    }
}
