//! The web page, and the JSON that it reads: the gRPC messages as they are.

use axum::body::Body;
use axum::extract::Path;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::StreamExt;
use quorate_proto::v1::coordinator_service_server::CoordinatorService;
use quorate_proto::v1::{CheckRequest, InterruptRunRequest, StartRunRequest, WatchRunRequest};
use quorate_service::transport::Need;
use serde_json::json;

use super::access::Shared;
use super::calls::Visitor;
use super::refusal::Reply;
use crate::report;

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// They hold no data, so they need no login.
const FILES: [(&str, &str, &str); 7] = [
    ("/", "text/html; charset=utf-8", include_str!("../../../web/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("../../../web/style.css")),
    ("/api.js", SCRIPT, include_str!("../../../web/api.js")),
    ("/app.js", SCRIPT, include_str!("../../../web/app.js")),
    ("/dom.js", SCRIPT, include_str!("../../../web/dom.js")),
    ("/plan.js", SCRIPT, include_str!("../../../web/plan.js")),
    ("/run.js", SCRIPT, include_str!("../../../web/run.js")),
];

pub fn routes() -> Router<Shared> {
    let data = Router::new()
        .route("/session", get(session))
        .route("/nodes", get(nodes))
        .route("/check", post(check))
        .route("/runs", get(runs).post(start))
        .route("/runs/{id}/watch", get(watch))
        .route("/runs/{id}/interrupt", post(interrupt))
        .route("/runs/{id}/report", get(record));
    FILES.into_iter().fold(Router::new().nest("/api/page", data), |router, (path, kind, text)| {
        router.route(path, get(([(CONTENT_TYPE, kind)], text)))
    })
}

async fn session(visitor: Visitor) -> Reply<impl IntoResponse> {
    visitor.caller.may(Need::Read)?;
    Ok(Json(json!({ "name": visitor.caller.name, "may_operate": visitor.caller.may(Need::Operate).is_ok() })))
}

async fn nodes(visitor: Visitor) -> Reply<impl IntoResponse> {
    Ok(Json(visitor.nodes().await?))
}

async fn check(visitor: Visitor, Json(request): Json<CheckRequest>) -> Reply<impl IntoResponse> {
    Ok(Json(visitor.service.check(visitor.request(request)).await?.into_inner()))
}

async fn runs(visitor: Visitor) -> Reply<impl IntoResponse> {
    Ok(Json(json!({ "runs": visitor.runs().await? })))
}

async fn start(visitor: Visitor, Json(request): Json<StartRunRequest>) -> Reply<impl IntoResponse> {
    Ok(Json(visitor.service.start_run(visitor.request(request)).await?.into_inner()))
}

/// One update a line.
async fn watch(visitor: Visitor, Path(run_id): Path<String>) -> Reply<impl IntoResponse> {
    let updates = visitor.service.watch_run(visitor.request(WatchRunRequest { run_id })).await?.into_inner();
    let lines = updates.map(|update| anyhow::Ok(serde_json::to_string(&update?)? + "\n"));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)))
}

async fn interrupt(visitor: Visitor, Path(run_id): Path<String>) -> Reply<impl IntoResponse> {
    Ok(Json(visitor.service.interrupt_run(visitor.request(InterruptRunRequest { run_id })).await?.into_inner()))
}

async fn record(visitor: Visitor, Path(run_id): Path<String>) -> Reply<String> {
    let (run, queues) = visitor.run(run_id).await?;
    Ok(report::run_with_every_queue(&run, &queues))
}
