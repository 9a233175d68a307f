//! HTTP on the coordinator's port: the plugin's routes, the web page and metrics. Each calls the gRPC service.

mod access;
mod calls;
mod metrics;
mod page;
mod plugin;
mod plugin_options;
mod plugin_replies;

use std::sync::Arc;

use access::Logins;
use axum::{
    Json, Router,
    extract::DefaultBodyLimit,
    http::{HeaderValue, StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::json;
use tonic::{Code, Status};

use super::grpc::Service;

const MAX_BODY_BYTES: usize = 4 << 20;

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                              img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

#[derive(Clone)]
struct Shared {
    service: Arc<Service>,
    logins: Arc<Logins>,
}

pub fn routes(service: Service) -> Router {
    page::routes()
        .nest("/api/queue-migration", plugin::routes())
        .route("/metrics", get(metrics::scrape))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::map_response(protect))
        .with_state(Shared { service: Arc::new(service), logins: Arc::default() })
}

async fn protect(mut response: Response) -> Response {
    response.headers_mut().extend([
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_POLICY)),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    response
}

/// A gRPC status, in the shape of the plugin's errors.
#[derive(Debug)]
struct Refusal(Status);

type Reply<T> = Result<T, Refusal>;

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (status, error) = match self.0.code() {
            Code::InvalidArgument | Code::FailedPrecondition | Code::Aborted => {
                (StatusCode::BAD_REQUEST, "bad_request")
            }
            Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "not_authorized"),
            Code::PermissionDenied => (StatusCode::FORBIDDEN, "forbidden"),
            Code::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            Code::Unavailable | Code::ResourceExhausted => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "internal_error"),
        };
        (status, Json(json!({ "error": error, "reason": self.0.message() }))).into_response()
    }
}
