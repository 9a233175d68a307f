//! Passwords and tokens, given directly or in a file of their own.

use std::{
    convert::Infallible,
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, bail, ensure};

use super::file::read_text;

/// Text that must not be shown.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The setting `name`, or the line in the file that `name-file` points at. An empty setting is not set.
    pub fn from_either(name: &str, value: Option<&Secret>, file: Option<&Path>) -> anyhow::Result<Option<Secret>> {
        match (value.filter(|value| !value.0.is_empty()), file) {
            (Some(_), Some(_)) => bail!("both {name} and {name}-file are set: give only one"),
            (value, None) => Ok(value.cloned()),
            (None, Some(file)) => {
                let text = read_text(file).with_context(|| format!("cannot read {name}-file"))?;
                let line = text.trim_end_matches(['\r', '\n']);
                ensure!(!line.is_empty(), "{name}-file {} is empty", file.display());
                Ok(Some(line.into()))
            }
        }
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl FromStr for Secret {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("<hidden>")
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct BrokerLogin {
    /// The RabbitMQ administrator to log in as
    #[arg(long, env = "QUORATE_USERNAME", hide_env_values = true, value_name = "NAME")]
    pub username: Option<Secret>,
    /// A file that holds the user name
    #[arg(long, value_name = "FILE")]
    pub username_file: Option<PathBuf>,
    /// That user's password. Other users of this machine can see flags: prefer the variable or a file
    #[arg(long, env = "QUORATE_PASSWORD", hide_env_values = true, allow_hyphen_values = true)]
    pub password: Option<Secret>,
    /// A file that holds the password
    #[arg(long, value_name = "FILE")]
    pub password_file: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct Credentials {
    pub username: String,
    pub password: Secret,
}

impl BrokerLogin {
    pub fn load(&self) -> anyhow::Result<Credentials> {
        let username = Secret::from_either("username", self.username.as_ref(), self.username_file.as_deref())?
            .context("no RabbitMQ user is set: set QUORATE_USERNAME to an administrator, or give --username-file")?;
        let password = Secret::from_either("password", self.password.as_ref(), self.password_file.as_deref())?
            .context("no RabbitMQ password is set: set QUORATE_PASSWORD, or give --password-file")?;
        Ok(Credentials { username: username.0, password })
    }
}
