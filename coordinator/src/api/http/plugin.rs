//! The routes of Amazon MQ's migration plugin, so that its scripts need only a new port.

use axum::body::Bytes;
use axum::extract::Path;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use quorate_core::model::RunRules;
use quorate_proto::v1::coordinator_service_server::CoordinatorService;
use quorate_proto::v1::{CheckRequest, InterruptRunRequest, RunStatus, Selection, StartRunRequest};
use serde_json::{Value, json};
use tonic::Status;

use super::access::Shared;
use super::calls::Visitor;
use super::refusal::Reply;
use super::{plugin_options, plugin_replies as replies};

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/check/{vhost}", post(check))
        .route("/start", post(start))
        .route("/start/{vhost}", post(start))
        .route("/status", get(all_runs))
        .route("/status/{id}", get(one_run))
        .route("/interrupt/{id}", post(interrupt))
        .route("/rollback-pending", get(rollback_pending))
        .layer(middleware::map_response(challenge))
}

/// Some clients send their login only when asked for it.
async fn challenge(mut response: Response) -> Response {
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Quorate\""));
    }
    response
}

async fn check(visitor: Visitor, Path(vhost): Path<String>, body: Bytes) -> Reply<Json<Value>> {
    let options = plugin_options::parse(&body, &vhost)?;
    let (all_vhosts, skip_unsuitable) = (vhost == "all", options.skip_unsuitable);
    let selection = Selection { vhosts: if all_vhosts { Vec::new() } else { vec![vhost] }, all_vhosts };
    let request = visitor.request(CheckRequest { selection: Some(selection), options: Some(options) });
    let plans = visitor.service.check(request).await?.into_inner().plans;
    let mut results: Vec<_> = plans.iter().map(|plan| replies::check(plan, skip_unsuitable)).collect();
    Ok(Json(if all_vhosts { json!({ "vhost": "all", "vhost_results": results }) } else { results.pop().into() }))
}

async fn start(visitor: Visitor, vhost: Option<Path<String>>, body: Bytes) -> Reply<Json<Value>> {
    let vhost = vhost.map_or_else(|| "/".to_owned(), |Path(vhost)| vhost);
    let request = visitor.request(StartRunRequest {
        options: Some(plugin_options::parse(&body, &vhost)?),
        selection: Some(Selection { vhosts: vec![vhost], all_vhosts: false }),
        request_id: String::new(),
    });
    let runs = visitor.service.start_run(request).await?.into_inner().runs;
    Ok(Json(json!({ "migration_id": runs.first().map(|run| &run.id), "status": "started" })))
}

async fn all_runs(visitor: Visitor) -> Reply<Json<Value>> {
    let runs = visitor.runs().await?;
    Ok(Json(json!({
        "status": if runs.iter().all(|run| run.has_stopped()) { "not_running" } else { "in_progress" },
        "version": env!("CARGO_PKG_VERSION"),
        "migrations": runs.iter().map(replies::migration).collect::<Value>(),
    })))
}

async fn one_run(visitor: Visitor, Path(id): Path<String>) -> Reply<Json<Value>> {
    let (run, queues) = visitor.run(id).await?;
    let queues: Value = queues.iter().filter(|queue| !queue.rebuilt).map(|queue| replies::queue(&run, queue)).collect();
    Ok(Json(json!({ "migration": replies::migration(&run), "queues": queues })))
}

async fn interrupt(visitor: Visitor, Path(id): Path<String>) -> Reply<Json<Value>> {
    visitor.service.interrupt_run(visitor.request(InterruptRunRequest { run_id: id.clone() })).await?;
    Ok(Json(json!({ "interrupted": true, "migration_id": id })))
}

async fn rollback_pending(visitor: Visitor) -> Reply<Json<Value>> {
    let runs = visitor.runs().await?;
    let pending = runs.iter().find(|run| run.status() == RunStatus::RollbackPending);
    let pending = pending.ok_or_else(|| Status::not_found("no run waits for a resume or a rollback"))?;
    Ok(Json(replies::migration(pending)))
}
