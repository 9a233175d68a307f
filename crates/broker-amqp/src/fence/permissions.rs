//! Keeps the broker's own users out of a virtual host while its limit is raised.
//!
//! The others have no permissions there meanwhile. Quorate's login may connect but touch nothing, so that an application
//! that shares it can do no harm. The permissions are saved in the broker first, where whoever comes next finds them.

use futures::future::try_join_all;
use quorate_core::{Fault, Result};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::management::{Management, found};
use crate::state::parameters;

const NOTHING: &str = "^$";

#[derive(Deserialize, Serialize)]
pub struct Permission {
    pub user: String,
    configure: String,
    write: String,
    read: String,
}

/// What the users had, and are to get back.
#[derive(Deserialize, Serialize)]
pub struct Saved {
    vhost: String,
    /// The broker would show an empty list as an empty object.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    permissions: Vec<Permission>,
}

impl Permission {
    pub fn allows_nothing(&self) -> bool {
        [&self.configure, &self.write, &self.read].into_iter().all(|pattern| pattern == NOTHING)
    }
}

fn parameter(vhost: &str) -> String {
    format!("quorate.permissions.{vhost}")
}

pub async fn present(management: &Management, vhost: &str) -> Result<Vec<Permission>> {
    Ok(management.get(&["vhosts", vhost, "permissions"]).await?)
}

impl Saved {
    /// There is one only where an entry was cut short.
    pub async fn find(management: &Management, vhost: &str) -> Result<Option<Self>> {
        let name = parameter(vhost);
        let saved = parameters::get(management, &name).await?.map(serde_json::from_value).transpose();
        saved.map_err(|_| Fault::Unavailable(format!("the global parameter {name} does not hold saved permissions")))
    }

    /// What an operator has granted since the `earlier` were saved is the later word.
    pub async fn store(
        management: &Management,
        vhost: &str,
        earlier: Option<Self>,
        mut present: Vec<Permission>,
    ) -> Result<Self> {
        for old in earlier.into_iter().flat_map(|earlier| earlier.permissions) {
            match present.iter_mut().find(|now| now.user == old.user) {
                Some(now) if now.allows_nothing() => *now = old,
                Some(_) => {}
                None => present.push(old),
            }
        }
        let saved = Self { vhost: vhost.into(), permissions: present };
        parameters::set(management, &parameter(vhost), json!(saved)).await?;
        Ok(saved)
    }

    /// False for a login of another backend, which no permission restrains.
    pub fn covers(&self, user: &str) -> bool {
        self.permissions.iter().any(|permission| permission.user == user)
    }

    pub async fn withdraw(&self, management: &Management) -> Result<()> {
        let nothing = &json!({"configure": NOTHING, "write": NOTHING, "read": NOTHING});
        let changes = self.permissions.iter().map(async |Permission { user, .. }| {
            let path = ["permissions", &self.vhost, user];
            match *user == management.credentials.username {
                true => management.put(&path, nothing).await,
                false => management.delete(&path).await,
            }
        });
        Ok(try_join_all(changes).await.map(drop)?)
    }

    pub async fn give_back(self, management: &Management) -> Result<()> {
        let changes = self.permissions.iter().map(async |permission| {
            // A user that has been deleted meanwhile needs none.
            match found(management.get::<IgnoredAny>(&["users", &permission.user]).await)? {
                Some(_) => management.put(&["permissions", &self.vhost, &permission.user], &json!(permission)).await,
                None => Ok(()),
            }
        });
        try_join_all(changes).await?;
        self.discard(management).await
    }

    pub async fn discard(self, management: &Management) -> Result<()> {
        Ok(parameters::clear(management, &parameter(&self.vhost)).await?)
    }
}
