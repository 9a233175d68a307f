//! Certificates, read and checked before any port is bound.

use std::{path::Path, sync::Arc};

use anyhow::{Context, bail, ensure};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig,
        crypto::ring,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::WebPkiClientVerifier,
    },
};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::access::Caller;
use crate::settings::read_text;

pub(super) struct Tls {
    pub client: ClientTlsConfig,
    /// Present when this process has a certificate.
    pub acceptor: Option<TlsAcceptor>,
    /// Whom this process's own certificate names.
    identity: Option<Caller>,
}

impl Tls {
    pub fn load(ca_file: Option<&Path>, cert_file: Option<&Path>, key_file: Option<&Path>) -> anyhow::Result<Tls> {
        let authority = ca_file.map(read_certificates).transpose()?;
        let mut client = match &authority {
            Some((pem, _)) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        let (cert_file, key_file) = match (cert_file, key_file) {
            (Some(cert_file), Some(key_file)) => (cert_file, key_file),
            (None, None) => return Ok(Tls { client, acceptor: None, identity: None }),
            _ => bail!("give --tls-cert-file and --tls-key-file together"),
        };
        let (chain_pem, chain) = read_certificates(cert_file)?;
        let (key_pem, key) = read_key(key_file)?;
        let identity = certified(&chain);

        #[allow(deprecated, reason = "the other provider needs a larger C toolchain to build")]
        let provider = Arc::new(ring::default_provider());
        let mut verifier = WebPkiClientVerifier::no_client_auth();
        if identity.is_some() {
            let (_, authorities) = authority.context("a certificate with a role needs --tls-ca-cert-file too")?;
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(authorities);
            // Browsers, health probes and token holders come without a certificate.
            let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
            verifier = builder.allow_unauthenticated().build().context("cannot use --tls-ca-cert-file")?;
            client = client.identity(Identity::from_pem(chain_pem, key_pem));
        }
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .with_context(|| format!("{} is not the key of {}", key_file.display(), cert_file.display()))?;
        server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Tls { client, acceptor: Some(Arc::new(server).into()), identity })
    }

    /// Whether certificates carry roles here.
    pub fn is_mutual(&self) -> bool {
        self.identity.is_some()
    }
}

/// The name and role that a chain's first certificate claims. It does not verify the chain.
pub(super) fn certified(chain: &[CertificateDer<'_>]) -> Option<Caller> {
    webpki::EndEntityCert::try_from(chain.first()?).ok()?.valid_uri_names().find_map(Caller::from_uri)
}

/// The file's text, and the key in it.
pub fn read_key(path: &Path) -> anyhow::Result<(String, PrivateKeyDer<'static>)> {
    let pem = read_text(path).context("cannot read the private key")?;
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok();
    Ok((pem, key.with_context(|| format!("{} holds no unencrypted private key in PEM", path.display()))?))
}

/// The file's text, and the certificates in it.
pub fn read_certificates(path: &Path) -> anyhow::Result<(String, Vec<CertificateDer<'static>>)> {
    let pem = read_text(path).context("cannot read a certificate in PEM")?;
    let certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let certificates = certificates.with_context(|| format!("{} is damaged", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no certificate in PEM", path.display());
    Ok((pem, certificates))
}
