//! One seed's trial: a scene, a run with mishaps on the way, and a verdict.

mod applications;
mod judge;
mod mishaps;
mod operator;
mod record;
mod rescue;
mod scene;
mod striking;
mod tracing;
mod world;

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures::FutureExt;

use self::applications::Applications;
pub use self::mishaps::Mishap;
use self::record::Record;
pub use self::record::Tally;
use self::scene::Scene;
use self::striking::Striker;
use self::world::{Course, World};
use crate::cluster::Cluster;
use crate::dice::Dice;
use crate::system::Process;

/// From here on a seed may combine any mishaps, and fewer than one trial in ten thousand fails.
const FIRST_WILD_SEED: u64 = 1_000_000;
/// Of simulated time.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Trial {
    /// The first guarantee that was found broken.
    pub verdict: Result<(), String>,
    pub tally: Tally,
    /// Empty unless it was asked for.
    pub trace: Vec<String>,
}

pub fn run(seed: u64, traced: bool) -> Trial {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime").block_on(async {
        let striker = set_up(seed, traced);
        let world = &striker.0;
        let verdict =
            match tokio::time::timeout(PATIENCE, AssertUnwindSafe(operator::conduct(world)).catch_unwind()).await {
                Ok(Ok(verdict)) => verdict,
                Ok(Err(_)) => Err("something panicked".into()),
                Err(_) => Err("the run never ends".into()),
            };
        world.note(|| format!("the verdict: {verdict:?}"));
        // They hold the world, and it holds them.
        Process::ALL.into_iter().for_each(|process| world.system().kill(process));
        let Record { tally, trace, .. } = std::mem::take(&mut world.course().record);
        Trial { verdict, tally, trace: trace.unwrap_or_default() }
    })
}

fn set_up(seed: u64, traced: bool) -> Arc<Striker> {
    let mut dice = Dice::new(seed);
    let scene = Scene::draw(&mut dice.fork());
    let schedule = mishaps::schedule(&mut dice.fork(), &scene, seed >= FIRST_WILD_SEED);
    let cluster = Cluster::new(dice.within(0..u64::MAX));
    scene.build(&mut cluster.state()).expect("the scene is sound");
    let applications = Applications::start(dice.fork(), &scene, &mut cluster.state());

    let mut record = Record { trace: traced.then(Vec::new), ..Record::default() };
    scene.queues.iter().for_each(|queue| record.note(|| format!("{queue:?}")));
    record.note(|| format!("{:?}; mishaps {schedule:?}", scene.traits()));
    scene.traits().into_iter().for_each(|it| record.count("Scenes", it));
    let shown = Default::default();
    let course = Course { dice, schedule, applications, record, shown, repairs: 0, by_hand: false, lost_node: None };
    Arc::new_cyclic(|fortune: &Weak<Striker>| {
        let (fortune, course) = (fortune.clone(), Mutex::new(course));
        Striker(Arc::new(World {
            scene,
            cluster,
            machines: Arc::default(),
            fortune,
            alarm: Default::default(),
            course,
        }))
    })
}
