use pbjson_types::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{
    Audit, Command, Comparison, Declaration, DefaultQueueType, Entry, Manifest, Marker, Move, Options, Prepared,
    QueueStatus, Repeat, RunStatus, Segment, Started, Step, StepOutcome, Stopped, Verb, Work,
};

use super::{MoveState, RunState};
use crate::model;
use crate::model::{Backlog, RunRules, queue_event};
use crate::task::{Removal, Task};

const NOW: Timestamp = Timestamp { seconds: 1_800_000_000, nanos: 0 };
const QUEUE: &str = "orders";

fn work(messages: u64, group: u32) -> Work {
    let declaration = |kind: &str| Some(Declaration { r#type: kind.into(), ..Declaration::default() });
    let (source, target) = (declaration("classic"), declaration("quorum"));
    let moves = vec![Move { queue: QUEUE.into(), source, target, messages, group, ..Move::default() }];
    Work { moves, ..Work::default() }
}

fn planned(options: Options, work: Work) -> Vec<Entry> {
    let started = Started { run_id: "run".into(), options: Some(options), ..Started::default() };
    let prepared = Prepared { work: Some(work.clone()), ..Prepared::default() };
    let fencing = Event::Marker(Marker::Fencing.into());
    [Event::Started(started), Event::Prepared(prepared), fencing, Event::Planned(work)].map(entry).into()
}

fn entry(event: Event) -> Entry {
    model::entry(1, NOW, event)
}

fn moving(state: &RunState) -> &MoveState {
    state.passes.last().unwrap().get(QUEUE).unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Succeeds,
    /// The step takes effect, but the journal never hears of it.
    Crashes,
    IsRefused,
    MessageArrives,
    /// Someone deletes the new queue while it holds nothing but copies.
    IsDeleted,
}

const FATES: [Fate; 7] = {
    use Fate::*;
    [Succeeds, Succeeds, Succeeds, Crashes, IsRefused, MessageArrives, IsDeleted]
};

/// A queue and its stage, acted on as an agent would.
#[derive(Debug, Default)]
struct World {
    quorum: bool,
    deleted: bool,
    /// How many queues have been made, which labels the last.
    made: u32,
    /// In the queue, and in no stage.
    unstaged: u64,
    staged: u64,
    /// In the queue, and in the stage too.
    copies: u64,
    repeats: u64,
}

impl World {
    fn take(&mut self, state: &MoveState, step: Step) -> Kind {
        let mut outcome = StepOutcome { step: step.into(), ..StepOutcome::default() };
        match step {
            Step::Drain => {
                if !state.in_place {
                    self.repeats += self.copies;
                    self.staged += std::mem::take(&mut self.unstaged) + std::mem::take(&mut self.copies);
                }
                let segments = (self.staged > 0).then(|| Segment { messages: self.staged, ..Segment::default() });
                outcome.manifest = Some(Manifest { segments: segments.into_iter().collect(), ..Manifest::default() });
            }
            Step::Swap if !state.in_place && self.unstaged > 0 => return Kind::Stale(String::new()),
            Step::Swap => {
                if !state.in_place || self.deleted {
                    assert!(self.copies == 0 || state.disposable, "a swap has met copies that it does not know of");
                    (self.quorum, self.deleted, self.copies) = (state.refused.is_none(), false, 0);
                    self.made += 1;
                }
                outcome.label = self.made.to_string();
                outcome.queue_type = if self.quorum { "quorum" } else { "classic" }.into();
            }
            _ if self.deleted => return Kind::Lost(String::new()),
            Step::Refill | Step::Release => {
                outcome.confirmed = state.manifest.messages();
                self.copies = outcome.confirmed;
            }
            Step::Clean | Step::Unspecified => assert_eq!(self.staged, self.copies, "a clean would delete messages"),
        }
        Kind::Done(outcome)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..ProptestConfig::default() })]

    #[test]
    fn a_move_ends_with_every_message_in_its_queue_whatever_befalls_it(
        backlog in 0..3u64,
        group in 0..2u32,
        fates in prop::collection::vec(prop::sample::select(&FATES[..]), 0..30),
    ) {
        let mut entries = planned(Options::default(), work(backlog, group));
        let mut state = RunState::replay(&entries);
        let (mut world, mut sent) = (World { unstaged: backlog, ..World::default() }, backlog);
        let mut fates = fates.into_iter().chain([Fate::Succeeds; 12]);

        while let Some(step) = moving(&state).next {
            let before = moving(&state).clone();
            let fate = fates.next().expect("the move does not end");
            if fate == Fate::MessageArrives && !world.deleted {
                (world.unstaged, sent) = (world.unstaged + 1, sent + 1);
            }
            if fate == Fate::IsDeleted && matches!(step, Step::Refill | Step::Release) && world.unstaged == 0 {
                (world.deleted, world.copies) = (true, 0);
            }
            let task = state.task(QUEUE, step, NOW).unwrap();
            prop_assert_eq!(Task::try_from(quorate_proto::v1::Task::from(task.clone())), Ok(task));
            let outcome = world.take(&before, step);
            let ending = match fate {
                Fate::Crashes => None,
                Fate::IsRefused => before.admit(Kind::Refused("no".into()), true).ok(),
                _ => before.admit(outcome, false).ok(),
            };
            for kind in [Kind::Begun(step.into())].into_iter().chain(ending) {
                entries.push(entry(queue_event(QUEUE, kind)));
                state.apply(entries.last().unwrap());
            }
        }

        // What a later process reads from the stored bytes is held against the world, and not against this state.
        let stored: Vec<_> = entries.iter().map(|entry| Entry::decode(&*entry.encode_to_vec()).unwrap()).collect();
        let state = RunState::replay(&stored);
        let reported = state.queues().remove(0);
        if state.kept_stages().is_empty() {
            prop_assert_eq!(world.unstaged + world.copies, sent + world.repeats);
            prop_assert_eq!(reported.confirmed_messages, world.copies);
            prop_assert_eq!(world.quorum, state.migrated().contains_key(QUEUE));
            prop_assert_eq!(world.quorum && !moving(&state).in_place, state.has_succeeded());
        }
        prop_assert!(world.repeats <= reported.possibly_repeated_messages, "{world:?} {reported:?}");
        prop_assert!(reported.status() != QueueStatus::Completed || (world.quorum && !world.deleted));
    }

    #[test]
    fn no_order_of_entries_panics(picks in prop::collection::vec(any::<prop::sample::Index>(), 0..30)) {
        let mut pool = finished(Options::default());
        pool.extend([Verb::Interrupt, Verb::Resume, Verb::Rollback].map(command));
        let state = RunState::replay(picks.iter().map(|pick| pick.get(&pool)));
        let run = state.report(&state.queues(), NOW);
        prop_assert_eq!(run.has_stopped(), state.stopped.is_some());
        prop_assert!(run.counts.is_some_and(|counts| counts.completed_queues <= counts.queues));
    }
}

fn finished(options: Options) -> Vec<Entry> {
    let done = Kind::Done(StepOutcome { step: Step::Swap.into(), ..StepOutcome::default() });
    let moved = [Kind::Begun(Step::Swap.into()), done].map(|kind| queue_event(QUEUE, kind));
    let reopened = [Marker::Reopening, Marker::Reopened].map(|marker| Event::Marker(marker.into()));
    let stopped = Event::Stopped(Stopped { status: RunStatus::Completed.into(), error: String::new() });
    planned(options, work(0, 0))
        .into_iter()
        .chain(moved.into_iter().chain(reopened).chain([stopped]).map(entry))
        .collect()
}

fn command(verb: Verb) -> Entry {
    entry(Event::Command(Command { verb: verb.into(), ..Command::default() }))
}

#[test]
fn the_default_queue_type_follows_the_option_and_the_outcome() {
    use DefaultQueueType::*;
    for (option, succeeded, expected) in [
        (Unspecified, false, Some("classic")),
        (Classic, true, Some("classic")),
        (Quorum, true, Some("quorum")),
        (Quorum, false, Some("classic")),
        (Keep, true, None),
    ] {
        let state = RunState::replay(&finished(Options { default_queue_type: option.into(), ..Options::default() }));
        assert_eq!(state.default_queue_type(succeeded).as_deref(), expected, "{option:?}");
    }
}

fn done(step: Step, outcome: StepOutcome) -> [Kind; 2] {
    [Kind::Begun(step.into()), Kind::Done(StepOutcome { step: step.into(), ..outcome })]
}

/// A move of ten messages, from its swap on.
fn after_the_swap(events: impl IntoIterator<Item = Kind>) -> RunState {
    let manifest = Manifest { segments: vec![Segment { messages: 10, ..Segment::default() }], ..Manifest::default() };
    let drained = done(Step::Drain, StepOutcome { manifest: Some(manifest), ..StepOutcome::default() });
    let swapped = StepOutcome { label: "first".into(), queue_type: "quorum".into(), ..StepOutcome::default() };
    let events = drained.into_iter().chain(done(Step::Swap, swapped)).chain(events);
    let mut entries = planned(Options::default(), work(10, 0));
    entries.extend(events.map(|kind| entry(queue_event(QUEUE, kind))));
    RunState::replay(&entries)
}

fn published() -> impl Iterator<Item = Kind> {
    [Step::Refill, Step::Release]
        .into_iter()
        .flat_map(|step| done(step, StepOutcome { confirmed: 10, ..StepOutcome::default() }))
}

#[test]
fn possible_repeats_add_up_over_tries() {
    let repeating = |position, messages| Kind::Repeating(Repeat { position, messages });
    let state = after_the_swap([repeating(2, 8), repeating(7, 3)].into_iter().chain(published()));
    assert_eq!(state.queues()[0].possibly_repeated_messages, 11);
}

#[test]
fn possible_repeats_add_up_over_passes() {
    let mut state = after_the_swap([Kind::Repeating(Repeat { position: 2, messages: 8 })]);
    state.apply(&entry(Event::Prepared(Prepared { work: Some(work(18, 0)), ..Prepared::default() })));
    assert_eq!(state.queues()[0].possibly_repeated_messages, 8);
}

/// An early drain that staged so many, and then a plan behind the fence that finds the queue empty.
fn drained_early(staged: u64) -> RunState {
    let mut early = work(10, 0);
    early.moves[0].drain_early = true;
    let segments = Vec::from_iter((staged > 0).then(|| Segment { messages: staged, ..Segment::default() }));
    let outcome =
        StepOutcome { manifest: Some(Manifest { segments, ..Manifest::default() }), ..StepOutcome::default() };
    let drained = || done(Step::Drain, outcome.clone()).map(|kind| entry(queue_event(QUEUE, kind)));
    let mut entries = planned(Options::default(), early);
    entries.splice(3.., drained().into_iter().chain([entry(Event::Planned(work(0, 0)))]).chain(drained()));
    RunState::replay(&entries)
}

#[test]
fn a_later_plan_does_not_forget_that_clients_saw_the_drain() {
    assert!(moving(&drained_early(10)).plan.drain_early);
}

#[test]
fn an_early_drain_that_staged_nothing_is_cleaned_up_after() {
    let mut state = drained_early(0);
    done(Step::Swap, StepOutcome::default()).into_iter().for_each(|kind| state.apply(&entry(queue_event(QUEUE, kind))));
    assert_eq!(moving(&state).next, Some(Step::Clean));
}

#[test]
fn only_what_was_compared_is_called_verified_and_a_difference_fails_the_run() {
    let verified = |state: &RunState| state.report(&state.queues(), NOW).verified;
    assert!(verified(&after_the_swap(published())).is_empty());
    for agrees in [true, false] {
        let comparisons = vec![Comparison { subject: "bindings".into(), agrees, ..Comparison::default() }];
        let state = after_the_swap(published().chain([Kind::Audited(Audit { comparisons, unexplained: 0 })]));
        assert_eq!(verified(&state), Vec::from_iter(agrees.then_some("bindings")));
        assert_eq!(state.has_succeeded(), agrees);
    }
}

#[test]
fn a_kept_stage_is_spared_by_the_sweep_until_it_is_put_back_or_discarded() {
    for (discard_stages, next) in [(false, Step::Drain), (true, Step::Clean)] {
        let mut state = after_the_swap([Kind::Kept("gone".into())]);
        state.apply(&entry(Event::Stopped(Stopped::default())));
        assert_eq!((state.keys_to_keep(), state.has_succeeded()), (vec!["run.1.0".into()], false));
        state.apply(&entry(Event::Command(Command {
            verb: Verb::Resume.into(),
            discard_stages,
            ..Command::default()
        })));
        assert_eq!(moving(&state).next, Some(next));
        assert_eq!(state.task(QUEUE, next, NOW).unwrap().removal == Removal::WithoutProof, discard_stages);
    }
}

#[test]
fn a_stage_that_only_waits_for_its_turn_is_not_discarded() {
    for (tried, next) in [(None, Step::Refill), (Some(Kind::Begun(Step::Refill.into())), Step::Clean)] {
        let mut state = after_the_swap(tried);
        state.apply(&entry(Event::Stopped(Stopped::default())));
        let discard = Command { discard_stages: true, spare_untried: true, ..Command::default() };
        state.apply(&entry(Event::Command(Command { verb: Verb::Resume.into(), ..discard })));
        assert_eq!(moving(&state).next, Some(next));
    }
}

#[test]
fn a_queue_that_is_lost_again_and_again_ends_with_its_stage_kept() {
    let mut state = after_the_swap([]);
    let mut losses = 0;
    while moving(&state).next.is_some() {
        losses += 1;
        assert!(losses < 10);
        let outcome = moving(&state).admit(Kind::Lost("deleted".into()), false).unwrap();
        state.apply(&entry(queue_event(QUEUE, outcome)));
    }
    assert_eq!(state.kept_stages()[0].messages, Some(10));
}

#[test]
fn a_rollback_does_not_inherit_leave_to_lose_messages() {
    let options = Options { accept: vec!["auto-delete".into(), "message-ttl".into()], ..Options::default() };
    let mut state = RunState::replay(&planned(options, work(0, 0)));
    let mut command = |verb: Verb, accept: &[&str]| {
        let accept = accept.iter().map(ToString::to_string).collect();
        state.apply(&entry(Event::Command(Command { verb: verb.into(), accept, ..Command::default() })));
        state.options.accept.join(" ")
    };
    assert_eq!(command(Verb::Resume, &[]), "auto-delete message-ttl");
    assert_eq!(command(Verb::Rollback, &["auto-ack"]), "message-ttl auto-ack");
    assert_eq!(command(Verb::Rollback, &[]), "message-ttl auto-ack");
}
