use quorate_agent::command::Arguments;
use quorate_service::settings::try_parse;

#[test]
fn every_key_of_the_example_settings_is_known() {
    let lines = include_str!("../../deploy/config/agent.toml").lines().map(|line| line.trim_start_matches("# "));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, lines.filter(|line| line.contains(" = ")).collect::<Vec<_>>().join("\n")).unwrap();
    try_parse::<Arguments>(&["quorate-agent".into(), "--config".into(), file.path().into()]).unwrap();
}
