//! HTTP on the coordinator's port: the plugin's routes, the web page and metrics. Each calls the gRPC service.

mod access;
mod calls;
mod metrics;
mod page;
mod plugin;
mod plugin_options;
mod plugin_replies;
mod refusal;

use access::Shared;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use axum::routing::get;
use axum::{Router, middleware};

use super::grpc::Service;

const MAX_BODY_BYTES: usize = 4 << 20;

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                              img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn routes(service: Service) -> Router {
    page::routes()
        .nest("/api/queue-migration", plugin::routes())
        .route("/metrics", get(metrics::scrape))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::map_response(protect))
        .with_state(Shared::new(service))
}

async fn protect(mut response: Response) -> Response {
    response.headers_mut().extend([
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_POLICY)),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    response
}
