//! Every long option is also a `QUORATE_*` variable and a key of a TOML file. A flag beats the environment, which
//! beats the file.

mod file;
mod secret;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure};
use clap::{Arg, ArgAction, ArgMatches, Command, Parser, builder::BoolishValueParser, error::ErrorKind};
pub use file::read_text;
pub use secret::{BrokerLogin, Credentials, Secret};

/// A stored "yes" would confirm runs that nobody has looked at.
const NOT_SETTINGS: [&str; 2] = ["config", "yes"];

/// Two settings of which the one from the stronger source stands.
const RIVALS: (&str, &str) = ("broker", "coordinator");

/// Reads this process's settings, or exits: with 2 for wrong usage, with 1 for an unreadable file.
pub fn parse<T: Parser>() -> T {
    try_parse(&std::env::args_os().collect::<Vec<_>>()).unwrap_or_else(|error| {
        if error.kind() == ErrorKind::Io {
            let _ = error.print();
            std::process::exit(1);
        }
        error.exit()
    })
}

/// `T`'s command line, with `--config` and a variable for each option.
pub fn command<T: Parser>() -> Command {
    let config = Arg::new("config")
        .long("config")
        .env("QUORATE_CONFIG")
        .value_name("FILE")
        .value_parser(clap::value_parser!(PathBuf))
        .global(true)
        .help("A TOML file of settings, named as the options are. Each is also a variable: QUORATE_OPTION_NAME");
    map_settings(T::command(), &mut with_variable).arg(config)
}

pub fn try_parse<T: Parser>(arguments: &[OsString]) -> Result<T, clap::Error> {
    let peek = |command: &Command| command.clone().ignore_errors(true).try_get_matches_from(arguments).ok();
    let mut command = command::<T>();
    if let Some(path) = peek(&command).as_ref().and_then(|matches| matches.get_one::<PathBuf>("config")) {
        let text = read_text(path).map_err(|error| clap::Error::raw(ErrorKind::Io, format!("{error:#}\n")))?;
        command = with_file(command, &text)
            .map_err(|error| clap::Error::raw(ErrorKind::InvalidValue, format!("{}: {error:#}\n", path.display())))?;
    }
    if let Some(matches) = peek(&command) {
        let outranked = outranked(&matches);
        command = map_settings(command, &mut |arg, _| {
            if outranked.iter().any(|id| arg.get_id() == id.as_str()) { arg.env(None).default_value(None) } else { arg }
        });
    }
    T::from_arg_matches_mut(&mut command.try_get_matches_from(arguments)?)
}

/// Changes each setting of the command and its subcommands, given its long name.
fn map_settings(command: Command, change: &mut dyn FnMut(Arg, &str) -> Arg) -> Command {
    command
        .mut_args(|arg| match arg.get_long().filter(|name| !NOT_SETTINGS.contains(name)).map(str::to_owned) {
            Some(name) => change(arg, &name),
            None => arg,
        })
        .mut_subcommands(|subcommand| map_settings(subcommand, change))
}

fn with_variable(arg: Arg, name: &str) -> Arg {
    let arg = match arg.get_action() {
        ArgAction::SetTrue => arg.value_parser(BoolishValueParser::new()),
        _ => arg,
    };
    match arg.get_env() {
        Some(_) => arg,
        None => arg.env(format!("QUORATE_{}", name.to_uppercase().replace('-', "_"))).hide_env(true),
    }
}

/// Makes the file's values the defaults of whichever subcommands have such options.
fn with_file(mut command: Command, text: &str) -> anyhow::Result<Command> {
    // The parser's own rendering quotes the line, which may hold a secret.
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        anyhow!("line {}: {}", before.matches('\n').count() + 1, error.message())
    })?;
    for (key, value) in &table {
        let wanted = key.replace('_', "-");
        ensure!(wanted == *key || !table.contains_key(&wanted), "{key:?} and {wanted:?} are one setting: keep one");
        let mut outcome = Err(anyhow!("unknown key {key:?}: keys are the long options that --help lists"));
        command = map_settings(command, &mut |arg, name| {
            if name != wanted {
                return arg;
            }
            match values_for(&arg, value) {
                Ok(values) => {
                    outcome = Ok(());
                    // Values of the file may be secret, and --help shows defaults.
                    let hide = arg.get_action().takes_values();
                    let required = arg.is_required_set() && values.is_empty();
                    arg.default_values(values).hide_default_value(hide).required(required)
                }
                Err(error) => {
                    outcome = Err(error.context(format!("key {key:?}")));
                    arg
                }
            }
        });
        outcome?;
    }
    Ok(command)
}

fn values_for(arg: &Arg, value: &toml::Value) -> anyhow::Result<Vec<String>> {
    let values = match (value, arg.get_action()) {
        (toml::Value::Array(values), ArgAction::Append) => values.as_slice(),
        _ => std::slice::from_ref(value),
    };
    let alone = Arg::new("value").long(arg.get_long().unwrap_or_default().to_owned());
    let judge = Command::new("").no_binary_name(true).arg(alone.value_parser(arg.get_value_parser().clone()));
    let checked = |value: &toml::Value| {
        let text = match value {
            toml::Value::String(text) => text.clone(),
            toml::Value::Array(_) | toml::Value::Table(_) => bail!("expected one value, not a {}", value.type_str()),
            other => other.to_string(),
        };
        if let Err(error) = judge.clone().try_get_matches_from([format!("--{}={text}", arg.get_long().unwrap_or(""))]) {
            let rendered = error.to_string();
            let cause = rendered.lines().take_while(|line| !line.is_empty()).map(str::trim).collect::<Vec<_>>();
            bail!("{}", cause.join(" ").trim_start_matches("error: "));
        }
        Ok(text)
    };
    values.iter().map(checked).collect()
}

/// `token` and `token_file` are one setting, and so are the rivals. Names the one of each such pair that comes from the weaker source.
fn outranked(matches: &ArgMatches) -> Vec<String> {
    let mut weaker = matches.subcommand().map(|(_, matches)| outranked(matches)).unwrap_or_default();
    let ids: Vec<_> = matches.ids().map(|id| id.as_str()).collect();
    let with_files = ids.iter().filter_map(|&file| Some((file.strip_suffix("_file")?, file)));
    for (one, other) in with_files.chain([RIVALS]).filter(|(one, other)| ids.contains(one) && ids.contains(other)) {
        match matches.value_source(one).cmp(&matches.value_source(other)) {
            std::cmp::Ordering::Less => weaker.push(one.to_owned()),
            std::cmp::Ordering::Greater => weaker.push(other.to_owned()),
            std::cmp::Ordering::Equal => {}
        }
    }
    weaker
}
