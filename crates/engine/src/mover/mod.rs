//! The steps of a move. Each works out from the broker and the stage how far an earlier try got, so it is safe to
//! repeat after any crash.

mod attempt;
mod audit;
mod bindings;
mod clean;
mod drain;
mod intake;
mod plug;
mod publish;
mod quota;
mod refill;
mod swap;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use quorate_core::task::{Standing, Task};
use quorate_core::{Fault, Result};
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{MoveEvent, Step};
use tokio::sync::{Mutex as AsyncMutex, watch};

use self::attempt::Attempt;
pub use self::attempt::Tools;

pub struct Mover {
    pub tools: Tools,
    /// By move: no two steps of one move run at once.
    turns: Mutex<HashMap<String, Weak<AsyncMutex<()>>>>,
}

impl Mover {
    pub fn new(tools: Tools) -> Self {
        Self { tools, turns: Mutex::default() }
    }

    /// Fails only if another try may do better.
    pub async fn take_step(&self, task: &Task, progress: &watch::Sender<u64>) -> Result<Kind> {
        let node = self.tools.broker.node().await?;
        let attempt = &Attempt::new(&self.tools, task, &node, progress.clone());
        let turn = self.turn(&task.key);
        let _turn = turn.lock().await;
        attempt.conclude(match task.step {
            Step::Drain => drain::drain(attempt).await,
            Step::Swap => swap::swap(attempt).await,
            Step::Refill => refill::refill(attempt).await,
            Step::Release => refill::release(attempt).await,
            Step::Clean => clean::clean(attempt).await,
            Step::Unspecified => Err(Fault::Refused("the task names no step".into())),
        })
    }

    /// The tasks are of one virtual host. Unless `impatient`, it waits for every node that has not been given up.
    pub async fn audit(&self, tasks: &[Task], impatient: bool) -> Result<Vec<MoveEvent>> {
        let node = self.tools.broker.node().await?;
        let attempts: Vec<_> =
            tasks.iter().map(|task| Attempt::new(&self.tools, task, &node, watch::Sender::new(0))).collect();
        audit::audit(&attempts, impatient).await
    }

    pub async fn standing(&self, task: &Task) -> Result<Standing> {
        let node = self.tools.broker.node().await?;
        audit::standing(&Attempt::new(&self.tools, task, &node, watch::Sender::new(0))).await
    }

    fn turn(&self, key: &str) -> Arc<AsyncMutex<()>> {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        turns.retain(|_, turn| turn.strong_count() > 0);
        turns.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turn = Arc::default();
            turns.insert(key.into(), Arc::downgrade(&turn));
            turn
        })
    }
}
