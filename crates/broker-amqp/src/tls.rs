//! Whom to trust on the way to the broker, and what to show it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail};
use quorate_service::transport::{read_certificates, read_key};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

/// Files in PEM.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// With none, the system's roots are trusted.
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl Trust {
    pub(crate) fn load(&self) -> anyhow::Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca_file {
            Some(file) => read_certificates(file)?.1,
            None => rustls_native_certs::load_native_certs().certs,
        });
        #[allow(deprecated, reason = "the other provider needs a larger C toolchain to build")]
        let builder = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()));
        let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        match (&self.cert_file, &self.key_file) {
            (Some(cert_file), Some(key_file)) => builder
                .with_client_auth_cert(read_certificates(cert_file)?.1, read_key(key_file)?.1)
                .with_context(|| format!("{} is not the key of {}", key_file.display(), cert_file.display())),
            (None, None) => Ok(builder.with_no_client_auth()),
            _ => bail!("give --tls-cert-file and --tls-key-file together"),
        }
    }
}
