//! Finds RabbitMQ, and installs it from conda-forge on first use.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const DEFAULT_VERSION: &str = "3.13.7";

const RATTLER_SCRIPT: &str = "
import asyncio, sys, rattler
records = asyncio.run(rattler.solve(['conda-forge'], [sys.argv[2]], virtual_packages=rattler.VirtualPackage.detect()))
asyncio.run(rattler.install(records, target_prefix=sys.argv[1], show_progress=False))
";

/// RabbitMQ's scripts, and the `PATH` on which they and their Erlang are found.
pub(crate) struct Installation {
    pub scripts: PathBuf,
    pub path: String,
}

impl Installation {
    /// Goes by the name of the `rabbit` application's directory.
    pub fn is_older_than(&self, release: [u32; 2]) -> bool {
        fs::read_dir(self.scripts.join("../plugins")).into_iter().flatten().flatten().any(|plugin| {
            let name = plugin.file_name().to_string_lossy().into_owned();
            name.strip_prefix("rabbit-")
                .is_some_and(|version| version.split('.').flat_map(str::parse::<u32>).lt(release))
        })
    }

    pub fn find(version: Option<&str>) -> Result<Self> {
        let inherited = env::var("PATH").context("PATH is not set")?;
        if let Some(scripts) = env::var_os("QUORATE_TEST_RABBITMQ_SBIN").filter(|_| version.is_none()) {
            let scripts = std::path::absolute(scripts)?;
            ensure!(
                scripts.join("rabbitmq-server").is_file(),
                "QUORATE_TEST_RABBITMQ_SBIN must name the directory that holds rabbitmq-server, and {} does not",
                scripts.display()
            );
            return Ok(Self { path: format!("{}:{inherited}", scripts.display()), scripts });
        }
        let usual = env::var("QUORATE_TEST_RABBITMQ_VERSION").unwrap_or_else(|_| DEFAULT_VERSION.into());
        let version = version.unwrap_or(&usual);
        let prefix =
            conda(&format!("rabbitmq-{version}"), &format!("rabbitmq-server=={version}")).with_context(|| {
                format!(
                    "cannot install RabbitMQ {version}; set QUORATE_TEST_RABBITMQ_SBIN to use an install of your own"
                )
            })?;
        let scripts = prefix.join("lib/rabbitmq/sbin");
        Ok(Self { path: format!("{}:{}:{inherited}", scripts.display(), prefix.join("bin").display()), scripts })
    }
}

/// A program on the `PATH`, or else from the conda-forge package of its name.
pub fn tool(name: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    match env::split_paths(&path).map(|directory| directory.join(name)).find(|program| program.is_file()) {
        Some(program) => Ok(program),
        None => Ok(conda(name, name).with_context(|| format!("cannot install {name}"))?.join("bin").join(name)),
    }
}

/// The prefix that holds a package from conda-forge.
pub(crate) fn conda(name: &str, package: &str) -> Result<PathBuf> {
    cached(name, |cache, prefix| install(cache, prefix, package))
}

/// The cache's directory `name`, which `install` makes on first use. It gets the cache and that directory.
pub(crate) fn cached(name: &str, install: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .filter(|directory| !directory.is_empty())
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("neither XDG_CACHE_HOME nor HOME is set")?
        .join("quorate");
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join("install.lock"))?;
    lock.lock()?;

    // A conda prefix cannot be moved into place, so a marker tells an interrupted install from a whole one.
    let prefix = cache.join(name);
    let unfinished = cache.join(format!("{name}.unfinished"));
    if unfinished.exists() && prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    if !prefix.exists() {
        eprintln!("Installing {name} into {}", prefix.display());
        File::create(&unfinished)?;
        install(&cache, &prefix)?;
        fs::remove_file(unfinished)?;
    }
    Ok(prefix)
}

fn install(cache: &Path, prefix: &Path, package: &str) -> Result<()> {
    if Command::new("micromamba").arg("--version").output().is_ok() {
        let create = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
        return run(Command::new("micromamba").args(create).arg(prefix).arg(package));
    }
    let environment = cache.join("rattler");
    let python = environment.join("bin/python");
    run(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    run(Command::new(&python).args(["-m", "pip", "install", "--quiet", "py-rattler"]))?;
    run(Command::new(&python).args(["-c", RATTLER_SCRIPT]).arg(prefix).arg(package))
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
