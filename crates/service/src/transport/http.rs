//! Where every HTTP client starts from.

use reqwest::{Client, ClientBuilder};
use tokio_rustls::rustls::crypto::ring;

/// It trusts the system's roots. One that needs none says so with `tls_certs_only([])`, which spares reading them.
pub fn http_client() -> ClientBuilder {
    #[allow(deprecated, reason = "the other provider needs a larger C toolchain to build")]
    let provider = ring::default_provider();
    // Fails only if it is installed already.
    _ = provider.install_default();
    Client::builder()
}
