//! What the handles of all of a cluster's nodes share: one session in each virtual host that a run works on.

use std::collections::HashMap;
use std::sync::Arc;

use quorate_core::{Fault, Result};
use quorate_proto::v1::fence_change::Action;
use quorate_proto::v1::{Fence, FenceChange, Limits};
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::amqp::Endpoint;
use crate::fence::notes::Note;
use crate::fence::settings::{self, MAX_CONNECTIONS, MAX_QUEUES};
use crate::fence::{entry, seats};
use crate::leftovers;
use crate::management::{Management, found};
use crate::session::Session;
use crate::survey::Survey;
use crate::view::{FRESH_FOR, FenceState};

pub struct Adapter {
    pub(crate) management: Arc<Management>,
    pub(crate) survey: Survey,
    amqp_url: Option<String>,
    sessions: Mutex<HashMap<String, Arc<Session>>>,
}

impl Adapter {
    pub fn new(management: Arc<Management>, amqp_url: Option<&str>) -> anyhow::Result<Arc<Self>> {
        amqp_url.map(Endpoint::parse).transpose()?;
        let (survey, amqp_url) = (Survey::new(management.clone()), amqp_url.map(Into::into));
        Ok(Arc::new(Self { management, survey, amqp_url, sessions: Mutex::default() }))
    }

    pub(crate) async fn open_session(&self, vhost: &str) -> Option<Arc<Session>> {
        self.sessions.lock().await.get(vhost).filter(|session| session.connections.are_open()).cloned()
    }

    /// Gets back in if a connection was lost. One of several agents passes the fence only when it is told to.
    pub(crate) async fn session(&self, vhost: &str) -> Result<Arc<Session>> {
        self.connect(vhost, self.management.agent_of().is_none()).await
    }

    /// An entry that was cut short is finished by making another.
    async fn enter(&self, vhost: &str, through_the_fence: bool) -> Result<()> {
        let is_ajar = entry::is_under_way(&self.management, vhost).await?;
        if let Some(session) = self.open_session(vhost).await.filter(|_| is_ajar) {
            session.close().await;
        }
        match self.connect(vhost, through_the_fence || is_ajar).await {
            // The other agents must not go on with a view from before the breach.
            Ok(_) if Note::Breach.exists(&self.management, vhost).await? => tokio::time::sleep(FRESH_FOR).await,
            Ok(_) | Err(Fault::ShutOut) => {}
            Err(fault) => return Err(fault),
        }
        Ok(())
    }

    async fn connect(&self, vhost: &str, may_pass: bool) -> Result<Arc<Session>> {
        #[derive(Deserialize)]
        struct User {
            tags: Vec<String>,
        }
        let mut sessions = self.sessions.lock().await;
        let mut was_lifted = false;
        if let Some(earlier) = sessions.get(vhost) {
            if earlier.connections.are_open() {
                return Ok(earlier.clone());
            }
            earlier.close().await;
            was_lifted = earlier.views.change().await.fence == FenceState::Lifted;
        }
        let endpoint = Endpoint::find(&self.management, self.amqp_url.as_deref()).await.map_err(Fault::unavailable)?;
        let User { tags } = self.management.get_always("whoami").await?;
        leftovers::end_deletions(&self.management).await?;
        let mut entered = entry::enter(&self.management, &endpoint, vhost, may_pass).await?;
        seats::take(&self.management, vhost, &entered.connections).await?;
        entered.is_breached |= was_lifted;
        let impersonates = tags.iter().any(|tag| tag == "impersonator");
        let session = Arc::new(Session::new(self.management.clone(), vhost.into(), entered, impersonates));
        sessions.insert(vhost.into(), session.clone());
        Ok(session)
    }

    pub(crate) async fn change_fence(&self, FenceChange { vhost, fence, action }: &FenceChange) -> Result<()> {
        match action {
            _ if *fence == i32::from(Fence::Broker) => {
                Err(Fault::Refused("only agents can fence the whole broker".into()))
            }
            Some(Action::Enter(through_the_fence)) => self.enter(vhost, *through_the_fence).await,
            Some(Action::Refuse(_)) => self.refuse(vhost).await,
            Some(Action::Close(_)) => self.close_clients(vhost).await,
            Some(Action::DefaultQueueType(name)) => self.set_default_queue_type(vhost, name).await,
            Some(Action::Lift(limits)) => self.lift(vhost, limits).await,
            None => Err(Fault::Refused("the fence change names no action".into())),
        }
    }

    async fn refuse(&self, vhost: &str) -> Result<()> {
        let management = &*self.management;
        // Getting back in closes the clients, which has to wait until the run has checked what that would destroy.
        if self.open_session(vhost).await.is_some() || !entry::is_shut(management, vhost).await? {
            let session = self.session(vhost).await?;
            let mut latest = session.views.change().await;
            settings::set_limit(management, vhost, MAX_CONNECTIONS, Some(0)).await?;
            latest.fence = FenceState::Raised;
        }
        // Nobody else can declare now, and a virtual host at its limit has no room for a stage.
        Ok(settings::set_limit(management, vhost, MAX_QUEUES, None).await?)
    }

    /// What came before is in the run's journal by now, or precedes its plan.
    async fn close_clients(&self, vhost: &str) -> Result<()> {
        let session = self.session(vhost).await?;
        let mut latest = session.views.change().await;
        entry::clear_out(&self.management, vhost, &session.connections).await?;
        latest.fence = FenceState::Cleared;
        Ok(())
    }

    async fn set_default_queue_type(&self, vhost: &str, name: &str) -> Result<()> {
        settings::set_default_queue_type(&self.management, vhost, name).await?;
        if let Some(session) = self.open_session(vhost).await {
            drop(session.views.change().await);
        }
        Ok(())
    }

    async fn lift(&self, vhost: &str, limits: &Limits) -> Result<()> {
        let (management, sessions) = (&*self.management, self.sessions.lock().await);
        if let Some(session) = sessions.get(vhost) {
            session.views.change().await.fence = FenceState::Lifted;
        }
        let exists = found(settings::default_queue_type(management, vhost).await)?.is_some();
        entry::undo(management, vhost, exists).await?;
        if exists {
            settings::set_limit(management, vhost, MAX_QUEUES, limits.max_queues).await?;
            settings::set_limit(management, vhost, MAX_CONNECTIONS, limits.max_connections).await?;
        }
        Ok(())
    }

    /// Removes the run's labels, and leaves the virtual hosts.
    pub(crate) async fn forget(&self, run: &str) -> Result<()> {
        let mut sessions = self.sessions.lock().await;
        for (_, session) in sessions.drain() {
            session.close().await;
        }
        seats::clear(&self.management).await?;
        leftovers::delete_exchanges(&self.management, run).await
    }
}
