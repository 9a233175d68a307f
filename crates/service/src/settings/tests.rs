use super::*;

#[derive(Debug, Parser)]
enum Program {
    Serve(Serve),
    Ask {
        #[arg(long)]
        vhost: Vec<String>,
        #[arg(long)]
        yes: bool,
    },
}

#[derive(Debug, clap::Args)]
struct Serve {
    #[arg(long)]
    port: u16,
    #[arg(long)]
    quiet: bool,
    /// Cargo sets this variable for tests, which cannot safely set one themselves.
    #[arg(long, env = "CARGO_PKG_NAME")]
    name: String,
    #[command(flatten)]
    login: BrokerLogin,
}

fn file(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

fn run(config: &str, arguments: &[&str]) -> Result<Program, String> {
    let config = file(config);
    let all = [&["program"], arguments, &["--config", config.path().to_str().unwrap()]].concat();
    try_parse(&all.into_iter().map(OsString::from).collect::<Vec<_>>()).map_err(|error| error.to_string())
}

fn serve(config: &str, flags: &[&str]) -> Serve {
    match run(config, &[&["serve"], flags].concat()).unwrap() {
        Program::Serve(serve) => serve,
        other => panic!("parsed as {other:?}"),
    }
}

#[test]
fn flags_beat_the_environment_which_beats_the_file() {
    let config = "port = 1\nquiet = true\nname = 'file'";
    let plain = serve(config, &[]);
    assert_eq!((plain.port, plain.quiet, plain.name.as_str()), (1, true, env!("CARGO_PKG_NAME")));
    let flagged = serve(config, &["--port", "2", "--name", "flag"]);
    assert_eq!((flagged.port, flagged.name.as_str()), (2, "flag"));
}

#[test]
fn one_file_serves_every_subcommand() {
    let config = "\u{feff}port = 1\r\nvhost = ['a', '-b']\r\n";
    assert_eq!(serve(config, &[]).port, 1);
    assert!(matches!(run(config, &["ask"]), Ok(Program::Ask { vhost, .. }) if vhost == ["a", "-b"]));
    assert!(matches!(run(config, &["ask", "--vhost", "c"]), Ok(Program::Ask { vhost, .. }) if vhost == ["c"]));
}

#[test]
fn mistakes_in_the_file_are_named() {
    for (config, expected) in [
        ("prot = 1", "unknown key \"prot\""),
        ("yes = true", "unknown key \"yes\""),
        ("port = 'many'", "key \"port\": invalid value 'many'"),
        ("port = [1, 2]", "key \"port\": expected one value"),
        ("password_file = 'a'\npassword-file = 'b'", "are one setting"),
        ("port = 1\npassword = hunter2", "line 2"),
    ] {
        let error = run(config, &["serve"]).unwrap_err();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn secrets_stay_out_of_help_and_debug() {
    let config = "port = 1\npassword = 'hunter2'";
    let help = run(config, &["serve", "--help"]).unwrap_err();
    assert!(help.contains("--password") && !help.contains("hunter2"), "{help}");
    assert!(!format!("{:?}", serve(config, &[])).contains("hunter2"));
}

#[test]
fn a_secret_and_its_file_follow_the_same_precedence() {
    let secret = file("from file\r\n");
    let path = secret.path().to_str().unwrap();
    let password = |config: &str, flags: &[&str]| {
        let login = serve(&format!("port = 1\nusername = 'u'\n{config}"), flags).login.load();
        login.map(|login| login.password.expose().to_owned())
    };
    assert_eq!(password("password = 'stored'", &["--password-file", path]).unwrap(), "from file");
    assert_eq!(password(&format!("password_file = '{path}'"), &["--password", "typed"]).unwrap(), "typed");
    let both = password("", &["--password", "typed", "--password-file", path]).unwrap_err();
    assert!(both.to_string().contains("give only one"));
}
