//! The commands that need no cluster.

use std::{fs, net::TcpListener, path::Path, process::Command};

use anyhow::Result;
use serde_json::{Value, json};

struct Outcome {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

fn quorate(directory: &Path, arguments: &str, variables: &[(&str, &str)]) -> Result<Outcome> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_quorate"));
    let output =
        command.current_dir(directory).env_clear().envs(variables.to_vec()).args(arguments.split(' ')).output()?;
    let [stdout, stderr] = [output.stdout, output.stderr].map(String::from_utf8);
    Ok(Outcome { code: output.status.code(), stdout: stdout?, stderr: stderr? })
}

/// Two hosts whose queue would lose its dead-letter exchange.
fn export(extra_policies: &[Value]) -> String {
    let queue =
        |vhost| json!({"vhost": vhost, "name": "orders", "durable": true, "auto_delete": false, "arguments": {}});
    let policy = |vhost| {
        let definition = json!({"ha-mode": "all", "dead-letter-exchange": "dead"});
        json!({"vhost": vhost, "name": "ha", "pattern": ".*", "apply-to": "queues", "priority": 0, "definition": definition})
    };
    let policies = [&[policy("a"), policy("b")], extra_policies].concat();
    let vhosts = [json!({"name": "a"}), json!({"name": "b"})];
    json!({"rabbit_version": "3.13.7", "vhosts": vhosts, "queues": [queue("a"), queue("b")], "policies": policies})
        .to_string()
}

#[test]
fn the_written_policies_unblock_every_host() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let file = |name| directory.path().join(name);
    fs::write(file("export.json"), export(&[]))?;
    let blocked = quorate(directory.path(), "check --definitions export.json --write-policies new.json", &[])?;
    assert_eq!(blocked.code, Some(3), "{}", blocked.stderr);
    assert!(blocked.stdout.contains("dead-letter-exchange: dead -> not set"), "{}", blocked.stdout);

    let written: Value = serde_json::from_slice(&fs::read(file("new.json"))?)?;
    fs::write(file("export.json"), export(written["policies"].as_array().unwrap()))?;
    let ready = quorate(directory.path(), "--json check --definitions export.json", &[])?;
    assert_eq!(ready.code, Some(0), "{}", ready.stdout);
    assert_eq!(serde_json::from_str::<Value>(&ready.stdout)?["plans"][1]["totals"]["migrating"], 1);
    Ok(())
}

#[test]
fn options_come_from_flags_then_variables_then_the_file() -> Result<()> {
    let directory = tempfile::tempdir()?;
    fs::write(directory.path().join("export.json"), export(&[]))?;
    fs::write(directory.path().join("quorate.toml"), "definitions = 'export.json'\nvhost = 'a'\njson = true")?;
    let config = ("QUORATE_CONFIG", "quorate.toml");
    for (arguments, variables, expected) in [
        ("check", &[config][..], "a"),
        ("check", &[config, ("QUORATE_VHOST", "b")], "b"),
        ("check --vhost a", &[config, ("QUORATE_VHOST", "b")], "a"),
    ] {
        let checked: Value = serde_json::from_str(&quorate(directory.path(), arguments, variables)?.stdout)?;
        assert_eq!(checked["plans"][0]["vhost"], expected);
    }
    Ok(())
}

#[test]
fn failures_are_one_line_with_the_documented_exit_code() -> Result<()> {
    let directory = tempfile::tempdir()?;
    fs::write(directory.path().join("export.json"), export(&[]))?;
    fs::write(directory.path().join("typo.toml"), "vhots = 'a'")?;
    // Bound but not listening, so that it refuses connections and nobody else can take it.
    let closed = tokio::net::TcpSocket::new_v4()?;
    closed.bind("127.0.0.1:0".parse()?)?;
    let url = format!("http://{}", closed.local_addr()?);
    for (arguments, code, cause) in [
        ("nodes", 1, "cannot reach the coordinator"),
        ("migrate --vhost a --yes", 1, "cannot reach the coordinator"),
        ("status --wait", 1, "cannot reach the coordinator"),
        ("check --definitions missing.json", 1, "missing.json"),
        ("check --definitions export.json --vhost c", 1, "no virtual host \"c\""),
        ("list --config missing.toml", 1, "missing.toml"),
        ("list --config typo.toml", 2, "unknown key \"vhots\""),
        ("migrate --yes", 2, "--vhost"),
        (&format!("status --broker {url} --username u --password p"), 1, "cannot reach RabbitMQ's management API"),
        (&format!("resume --broker {url} --username u --password p"), 1, "cannot reach RabbitMQ's management API"),
        (&format!("list --broker {url}"), 1, "QUORATE_USERNAME"),
        (&format!("list --broker {url} --coordinator {url}"), 2, "give only one"),
        (&format!("migrate --broker {url} --vhost a --detach"), 2, "--detach"),
        ("serve --state-dir state", 2, "--broker"),
        ("check --definitions export.json --accept nonsense", 2, "nonsense"),
    ] {
        let Outcome { code: actual, stdout, stderr } =
            quorate(directory.path(), arguments, &[("QUORATE_COORDINATOR", &url)])?;
        assert_eq!((actual, stdout.as_str(), stderr.lines().count()), (Some(code), "", 1), "{arguments}: {stderr}");
        assert!(stderr.contains(cause), "{arguments}: {stderr}");
    }
    Ok(())
}

#[test]
fn a_frozen_coordinator_is_given_up_on() -> Result<()> {
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let outcome = quorate(Path::new("."), &format!("list --coordinator http://{}", silent.local_addr()?), &[])?;
    assert_eq!(outcome.code, Some(1));
    assert!(outcome.stderr.contains("cannot reach the coordinator"), "{}", outcome.stderr);
    Ok(())
}

#[test]
fn completions_know_the_options() -> Result<()> {
    let script = quorate(Path::new("."), "completions bash", &[])?.stdout;
    assert!(script.contains("--skip-unsuitable") && script.contains("--config"));
    Ok(())
}

#[test]
fn every_key_of_the_example_settings_is_known() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let example = include_str!("../../deploy/config/coordinator.toml");
    let settings = example.lines().map(|line| line.trim_start_matches("# ")).filter(|line| line.contains(" = "));
    fs::write(directory.path().join("all.toml"), settings.collect::<Vec<_>>().join("\n"))?;
    let outcome = quorate(directory.path(), "completions bash --config all.toml", &[])?;
    assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
    Ok(())
}
