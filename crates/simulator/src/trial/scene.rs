//! What a trial starts with: a few queues and messages, and the options of its run.

use quorate_core::planner::Thresholds;
use quorate_proto::v1::{Fence, Limits, Options, Reopen, Staging};

use crate::cluster::{Exchange, NODES, Settings, State};
use crate::dice::Dice;

pub const VHOST: &str = "shop";
/// It has one queue, and nothing may happen to it.
pub const OTHER_VHOST: &str = "bystander";
pub const OTHER_LIMITS: Limits = Limits { max_connections: Some(9), max_queues: None };
/// A queue that is not mirrored, and dead-letters now and then into an exchange that has no binding yet.
pub const TICKER: &str = "plain-ticker";
pub const TICKS: &str = "ticks";

/// Spans two chunks of a stage.
const LARGE_BYTES: usize = 200 << 10;
pub const HOUR_MS: u64 = 3_600_000;

#[derive(Debug)]
pub struct Scene {
    pub queues: Vec<Fixture>,
    pub limits: Limits,
    pub options: Options,
    pub thresholds: Thresholds,
    /// Whether the operator undoes the migration once it has completed.
    pub rolls_back: bool,
}

#[derive(Debug)]
pub struct Fixture {
    pub name: String,
    pub leader: usize,
    pub settings: Settings,
    /// By which applications publish to it. Empty for the default exchange.
    pub exchange: &'static str,
    /// Each message's TTL.
    pub backlog: Vec<Option<u64>>,
    /// The size of the backlog's second message.
    pub large_bytes: usize,
    pub has_publisher: bool,
    pub has_consumer: bool,
}

impl Fixture {
    fn draw(dice: &mut Dice, name: String) -> Self {
        let mut fixture = Self {
            name,
            leader: dice.below(NODES.len()),
            settings: Settings::default(),
            exchange: dice.pick(&["", "durable", "durable", "auto-delete"]),
            backlog: vec![None; dice.pick(&[0, 1, 2, 3, 4, 5, 6, 7])],
            large_bytes: if dice.percent(2) { LARGE_BYTES } else { 0 },
            has_publisher: dice.percent(40),
            has_consumer: dice.percent(30),
        };
        match dice.below(10) {
            0 | 1 => fixture.give_ttls(dice),
            2 => fixture.settings.message_ttl_ms = Some(ttl(dice)),
            _ => {}
        }
        if dice.percent(10) {
            fixture.settings.max_length = Some(fixture.backlog.len().max(1) as u64 + dice.within(0..2));
            fixture.has_publisher = false;
        }
        fixture
    }

    fn give_ttls(&mut self, dice: &mut Dice) {
        self.backlog.iter_mut().for_each(|own| *own = dice.percent(70).then(|| ttl(dice)));
    }

    pub fn can_expire(&self) -> bool {
        self.settings.message_ttl_ms.is_some() || self.backlog.iter().any(Option::is_some)
    }

    /// The queue that its dead letters go to.
    pub fn feeds(&self) -> Option<&str> {
        self.settings.dead_letters.as_ref().map(|(_, key)| key.as_str())
    }

    pub fn migrates(&self) -> bool {
        !self.settings.quorum && !self.name.starts_with("plain")
    }
}

/// Most run out during a run that nothing holds up.
fn ttl(dice: &mut Dice) -> u64 {
    match dice.below(5) {
        0 => HOUR_MS,
        1 => dice.within(500..5000),
        _ => dice.within(20..500),
    }
}

impl Scene {
    pub fn draw(dice: &mut Dice) -> Self {
        let names = ["a", "b", "c"].into_iter().take(2 + dice.below(2));
        let mut queues: Vec<_> = names.map(|name| Fixture::draw(dice, name.into())).collect();
        if dice.percent(30) {
            feed(dice, &mut queues);
        }
        if dice.percent(25) {
            let settings = Settings { dead_letters: Some((TICKS.into(), TICKS.into())), ..Settings::default() };
            let pace = dice.within(20..150);
            let backlog = (1..=6).map(|tick| Some(tick * pace)).collect();
            let idle = Fixture { has_publisher: false, has_consumer: false, ..Fixture::draw(dice, TICKER.into()) };
            queues.push(Fixture { settings, backlog, exchange: "", large_bytes: 0, ..idle });
        }
        let options = Options {
            accept: vec!["message-ttl".into()],
            staging: if dice.percent(35) { Staging::Queue } else { Staging::Spool }.into(),
            reopen: if dice.percent(25) { Reopen::Early } else { Reopen::After }.into(),
            fence: Fence::Vhost.into(),
            ..Options::default()
        };
        let thresholds = Thresholds {
            browse_limit: dice.pick(&[0, 1 << 30]),
            // They give a prefetch of 2, of 4, and of more than any backlog.
            memory_budget: dice.pick(&[12 << 10, 20 << 10, 256 << 20]),
            ..Thresholds::default()
        };
        let limits = dice.pick(&[Limits::default(), Limits { max_connections: Some(50), max_queues: Some(20) }]);
        Self { queues, limits, options, thresholds, rolls_back: dice.percent(25) }
    }

    pub fn queue(&self, name: &str) -> Option<&Fixture> {
        self.queues.iter().find(|queue| queue.name == name)
    }

    pub fn is_early(&self) -> bool {
        self.options.reopen() == Reopen::Early
    }

    /// Whether anything can dead-letter into the queue.
    pub fn is_fed(&self, name: &str) -> bool {
        self.queues.iter().any(|queue| queue.feeds() == Some(name))
    }

    pub fn has_dead_letters(&self) -> bool {
        self.queues.iter().any(|queue| self.is_fed(&queue.name))
    }

    /// What sets it apart, for the tally.
    pub fn traits(&self) -> Vec<&'static str> {
        let any = |has: fn(&Fixture) -> bool| self.queues.iter().filter(|queue| queue.name != TICKER).any(has);
        let traits = [
            ("--staging queue", self.options.staging() == Staging::Queue),
            ("--reopen early", self.is_early()),
            ("no browsing", self.thresholds.browse_limit == 0),
            ("a small memory budget", self.thresholds.memory_budget < 1 << 20),
            ("a rollback after completing", self.rolls_back),
            ("TTLs", any(Fixture::can_expire)),
            ("dead letters", any(|queue| queue.feeds().is_some())),
            ("a length limit", any(|queue| queue.settings.max_length.is_some())),
            ("a message that spans chunks", any(|queue| queue.large_bytes > 0 && queue.backlog.len() > 1)),
        ];
        traits.into_iter().filter_map(|(name, applies)| applies.then_some(name)).collect()
    }

    /// Everything but the messages.
    pub fn build(&self, state: &mut State) -> quorate_core::Result<()> {
        for (vhost, limits) in [(VHOST, self.limits), (OTHER_VHOST, OTHER_LIMITS)] {
            state.add_vhost(vhost);
            state.set_limits(vhost, limits);
        }
        state.declare_queue(0, OTHER_VHOST, "a", &[])?;
        let exchange = |name: &str| Exchange {
            vhost: VHOST.into(),
            name: name.into(),
            durable: true,
            auto_delete: name == "auto-delete",
        };
        state.declare_exchange(exchange(TICKS));
        for queue in &self.queues {
            state.declare_queue(queue.leader, VHOST, &queue.name, &queue.settings.arguments())?;
            if !queue.exchange.is_empty() {
                state.declare_exchange(exchange(queue.exchange));
                state.bind_queue(VHOST, queue.exchange, &queue.name, &queue.name);
            }
        }
        state.save();
        Ok(())
    }
}

/// Has the last queue dead-letter into the first, and sometimes the first into one between.
fn feed(dice: &mut Dice, queues: &mut [Fixture]) {
    let last = queues.len() - 1;
    for (from, to) in [(last, 0), (0, 1)].into_iter().take(if last > 1 && dice.percent(40) { 2 } else { 1 }) {
        queues[to].settings.max_length = None;
        queues[from].settings.dead_letters = Some((queues[to].exchange.into(), queues[to].name.clone()));
        if !queues[from].can_expire() {
            queues[from].give_ttls(dice);
        }
    }
    match dice.below(5) {
        0 => queues[last].name = "plain-feeder".into(),
        1 => queues[last].settings.quorum = true,
        _ => {}
    }
}
