use std::os::unix::fs::PermissionsExt;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{MoveState, RunState, Store, StoreError};
use crate::v1::{
    Command, Declaration, DefaultQueueType, Entry, Manifest, Marker, Move, Options, Prepared, RunStatus, Segment,
    Started, Step, StepOutcome, Stopped, Verb, Work, entry::Event, move_event::Kind,
};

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
    Entry::now(1, event)
}

fn moving(state: &RunState) -> &MoveState {
    state.passes.last().unwrap().get(QUEUE).unwrap()
}

#[derive(Clone, Copy, Debug)]
enum Fate {
    Succeeds,
    /// The step takes effect, but the journal never hears of it.
    Crashes,
    IsRefused,
    MessageArrives,
}

/// A queue and its stage, acted on as an agent would.
#[derive(Debug, Default)]
struct World {
    quorum: bool,
    in_queue: u64,
    staged: u64,
    /// Of `in_queue`, those that the stage holds too.
    copies: u64,
}

impl World {
    fn take(&mut self, state: &MoveState, step: Step) -> Kind {
        let mut outcome = StepOutcome { step: step.into(), ..StepOutcome::default() };
        match step {
            Step::Drain => {
                assert_eq!(self.copies, 0, "a drain would stage the refilled messages again");
                self.staged += std::mem::take(&mut self.in_queue);
                let segments = (self.staged > 0).then(|| Segment { messages: self.staged, ..Segment::default() });
                outcome.manifest = Some(Manifest { segments: segments.into_iter().collect(), ..Manifest::default() });
            }
            Step::Swap if self.in_queue > 0 && !state.disposable => return Kind::Stale(String::new()),
            Step::Swap => {
                assert_eq!(self.in_queue, self.copies, "a swap would delete messages");
                (self.quorum, self.in_queue, self.copies) = (state.refused.is_none(), 0, 0);
            }
            Step::Refill | Step::Release => {
                outcome.confirmed = state.manifest.messages();
                (self.in_queue, self.copies) = (outcome.confirmed, outcome.confirmed);
            }
            Step::Clean | Step::Unspecified => {
                assert_eq!(self.staged, self.copies, "a clean would delete messages");
            }
        }
        Kind::Done(outcome)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn a_move_ends_with_every_message_in_its_queue_whatever_befalls_it(
        backlog in 0..3u64,
        group in 0..2u32,
        fates in prop::collection::vec(
            prop::sample::select(vec![Fate::Succeeds, Fate::Succeeds, Fate::Crashes, Fate::IsRefused, Fate::MessageArrives]),
            0..20,
        ),
    ) {
        let mut entries = planned(Options::default(), work(backlog, group));
        let mut state = RunState::replay(&entries);
        let (mut world, mut sent) = (World { in_queue: backlog, ..World::default() }, backlog);
        let mut fates = fates.into_iter().chain([Fate::Succeeds; 10]);

        while let Some(step) = moving(&state).next {
            let before = moving(&state).clone();
            let fate = fates.next().expect("the move does not end");
            if matches!(fate, Fate::MessageArrives) && step <= Step::Swap && !before.disposable {
                (world.in_queue, sent) = (world.in_queue + 1, sent + 1);
            }
            let outcome = world.take(&before, step);
            let ending = match fate {
                Fate::Crashes => None,
                Fate::IsRefused if before.can_be_refused() => Some(Kind::Refused("no".into())),
                _ => Some(outcome),
            };
            for kind in [Kind::Begun(step.into())].into_iter().chain(ending) {
                entries.push(entry(Event::of_queue(QUEUE, kind)));
                state.apply(entries.last().unwrap());
            }
            prop_assert!(!moving(&state).is_whole() || world.in_queue == sent, "{world:?}");
        }

        prop_assert_eq!(world.in_queue, sent);
        prop_assert_eq!(world.quorum, state.migrated().contains_key(QUEUE));
        prop_assert_eq!(world.quorum, state.has_succeeded());
        prop_assert_eq!(RunState::replay(&entries), state);
    }

    #[test]
    fn no_order_of_entries_panics(picks in prop::collection::vec(any::<prop::sample::Index>(), 0..30)) {
        let mut pool = finished(Options::default());
        pool.extend([Verb::Interrupt, Verb::Resume, Verb::Rollback].map(command));
        let state = RunState::replay(picks.iter().map(|pick| pick.get(&pool)));
        let run = state.report(&state.queues(), crate::now());
        prop_assert_eq!(run.has_stopped(), state.stopped.is_some());
        prop_assert!(run.counts.is_some_and(|counts| counts.completed_queues <= counts.queues));
    }
}

fn finished(options: Options) -> Vec<Entry> {
    let done = Kind::Done(StepOutcome { step: Step::Swap.into(), ..StepOutcome::default() });
    let moved = [Kind::Begun(Step::Swap.into()), done].map(|kind| Event::of_queue(QUEUE, kind));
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

#[tokio::test]
async fn a_late_repeat_or_an_older_lease_cannot_shorten_a_journal() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path()).unwrap();
    let entries = finished(Options::default());
    store.write("run", 0, entries.clone()).await.unwrap();

    store.write("run", 0, entries[..2].into()).await.unwrap();
    let older = vec![Entry { epoch: 0, ..entries[0].clone() }];
    assert!(matches!(store.write("run", 0, older).await, Err(StoreError::Superseded(_))));
    assert!(matches!(store.write("run", 99, entries.clone()).await, Err(StoreError::Gap(..))));
    assert_eq!(store.read("run").await.unwrap(), entries);

    let later = vec![entries[0].clone(), Entry { epoch: 2, ..entries[1].clone() }];
    store.write("run", 0, later.clone()).await.unwrap();
    assert_eq!(store.read("run").await.unwrap(), later);
}

#[tokio::test]
async fn a_store_is_private_checksummed_and_versioned() {
    let directory = tempfile::tempdir().unwrap();
    let state = directory.path().join("state");
    let store = Store::open(&state).unwrap();
    store.write("run", 0, finished(Options::default())).await.unwrap();
    assert!(matches!(Store::open(&state), Err(StoreError::InUse(_))));
    for file in std::fs::read_dir(&state).unwrap() {
        assert_eq!(file.unwrap().metadata().unwrap().permissions().mode() & 0o077, 0);
    }

    let database = rusqlite::Connection::open(state.join("journal.sqlite")).unwrap();
    database.execute("UPDATE entries SET entry = x'0802' WHERE position = 3", []).unwrap();
    assert!(matches!(store.read("run").await, Err(StoreError::Damaged(_, 3))));

    drop(store);
    database.execute_batch("PRAGMA user_version = 2").unwrap();
    assert!(matches!(Store::open(&state), Err(StoreError::Version(2))));
}
