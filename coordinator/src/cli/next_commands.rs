//! Makes the commands that a message suggests reach the same broker as the one that prints them.

use quorate_core::planner::shell_word;

use super::arguments::ClientArgs;

const VERBS: [&str; 8] = ["check", "interrupt", "list", "migrate", "nodes", "resume", "rollback", "status"];

pub struct NextCommands {
    /// Empty with a coordinator, whose address comes from the environment.
    flags: String,
}

impl NextCommands {
    pub fn new(ClientArgs { broker, security, .. }: &ClientArgs) -> Self {
        let paths = [
            ("--state-dir", &broker.state_dir),
            ("--tls-ca-cert-file", &security.tls_ca_cert_file),
            ("--tls-cert-file", &security.tls_cert_file),
            ("--tls-key-file", &security.tls_key_file),
        ];
        let paths = paths.map(|(flag, path)| (flag, path.as_ref().map(|path| path.display().to_string())));
        let all =
            [("--broker", broker.broker.clone()), ("--amqp-url", broker.amqp_url.clone())].into_iter().chain(paths);
        let given = all.filter_map(|(flag, value)| Some(format!(" {flag} {}", shell_word(&value?))));
        Self { flags: if broker.broker.is_some() { given.collect() } else { String::new() } }
    }

    pub fn complete(&self, text: &mut String) {
        for verb in VERBS.iter().filter(|_| !self.flags.is_empty()) {
            let command = format!("quorate {verb}");
            *text = text.replace(&command, &format!("{command}{}", self.flags));
        }
    }
}
