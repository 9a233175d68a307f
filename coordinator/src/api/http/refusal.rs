//! How an HTTP route fails.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tonic::{Code, Status};

/// A gRPC status, in the shape of the plugin's errors.
#[derive(Debug)]
pub struct Refusal(Status);

pub type Reply<T> = Result<T, Refusal>;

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
