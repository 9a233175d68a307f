//! What Quorate's login may do in a virtual host.

use quorate_proto::v1::{Login, Permissions, TopicPermission};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::management::{ApiError, Management, found};

#[derive(Deserialize)]
struct User {
    name: String,
    tags: Vec<String>,
}

#[derive(Deserialize)]
struct Rights {
    #[serde(default)]
    exchange: String,
    #[serde(default)]
    configure: String,
    write: String,
    read: String,
}

pub fn is_administrator(login: &Login) -> bool {
    login.tags.iter().any(|tag| tag == "administrator")
}

/// Only an administrator can read its own permissions.
pub async fn read(api: &Management, vhost: &str) -> Result<Login, ApiError> {
    let User { name, tags } = api.get_always("whoami").await?;
    let login = Login { name, tags, ..Login::default() };
    if !is_administrator(&login) {
        return Ok(login);
    }
    let paths = (["permissions", vhost, &login.name], ["topic-permissions", vhost, &login.name]);
    let (own, topics) = tokio::join!(api.get::<Rights>(&paths.0), api.get::<Vec<Rights>>(&paths.1));
    let permissions = match found(own)? {
        Some(Rights { configure, write, read, .. }) => Some(Permissions { configure, write, read }),
        None => external_permissions(api, &login.name).await?,
    };
    let topic = |Rights { exchange, write, read, .. }| TopicPermission { exchange, write, read };
    let topic_permissions = found(topics)?.into_iter().flatten().map(topic).collect();
    Ok(Login { permissions, topic_permissions, ..login })
}

/// Other backends list no patterns. What they refuse later fails that queue's move and leaves it whole.
async fn external_permissions(api: &Management, user: &str) -> Result<Option<Permissions>, ApiError> {
    let all = || ".*".to_owned();
    let is_external = found(api.get::<IgnoredAny>(&["users", user]).await)?.is_none();
    Ok(is_external.then(|| Permissions { configure: all(), write: all(), read: all() }))
}
