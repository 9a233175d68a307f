//! TLS throughout a cluster: between the nodes, to the management API, and mutual between Quorate's parts.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use quorate_service::transport::SecurityArgs;

use crate::Binaries;
use crate::delay::DISTANT;
use crate::sandbox::{Program, Sandbox};

/// The nodes use the agents' certificate.
const NODE: &str = "agent";

pub(crate) struct Tls {
    directory: PathBuf,
}

impl Tls {
    pub fn new(sandbox: &Sandbox, binaries: &Binaries) -> Result<Self> {
        let tls = Self { directory: sandbox.directory.join("tls") };
        let hosts = &format!("localhost,127.0.0.1,{DISTANT}");
        let mut command = sandbox.program(&binaries.quorate).command();
        command.args(["certificates", "--for-coordinator", hosts, "--for-agent", hosts, "--for-operator", "localhost"]);
        let output = command.arg("--out-dir").arg(&tls.directory).output()?;
        ensure!(output.status.success(), "no certificates: {}", String::from_utf8_lossy(&output.stderr));
        let [ca, cert, key] = tls.files(NODE);
        let side =
            format!("{{cacertfile, {ca:?}}}, {{certfile, {cert:?}}}, {{keyfile, {key:?}}}, {{verify, verify_peer}}");
        fs::write(tls.directory.join("distribution"), format!("[{{server, [{side}]}}, {{client, [{side}]}}]."))?;
        Ok(tls)
    }

    /// The CA, and a role's certificate and key.
    fn files(&self, role: &str) -> [String; 3] {
        ["ca".into(), format!("{role}-localhost"), format!("{role}-localhost-key")]
            .map(|stem: String| format!("{}/{stem}.pem", self.directory.display()))
    }

    pub fn erlang_flags(&self) -> String {
        format!("-proto_dist inet_tls -ssl_dist_optfile {}/distribution", self.directory.display())
    }

    /// Lines of `rabbitmq.conf` that give a section, such as `ssl_options`, its certificate.
    pub fn broker_configuration(&self, section: &str) -> String {
        let [ca, cert, key] = self.files(NODE);
        format!("{section}.cacertfile = {ca}\n{section}.certfile = {cert}\n{section}.keyfile = {key}\n")
    }

    pub fn certify(&self, program: Program, role: &str) -> Program {
        let [ca, cert, key] = self.files(role);
        program
            .env("QUORATE_MANAGEMENT_CA_CERT_FILE", &ca)
            .env("QUORATE_TLS_CA_CERT_FILE", ca)
            .env("QUORATE_TLS_CERT_FILE", cert)
            .env("QUORATE_TLS_KEY_FILE", key)
    }

    pub fn operator(&self) -> SecurityArgs {
        let [tls_ca_cert_file, tls_cert_file, tls_key_file] = self.files("operator").map(|file| Some(file.into()));
        SecurityArgs { tls_ca_cert_file, tls_cert_file, tls_key_file, ..SecurityArgs::default() }
    }
}
