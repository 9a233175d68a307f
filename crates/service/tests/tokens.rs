//! The transport on loopback, with tokens alone.

use std::time::Duration;

use anyhow::Result;
use quorate_proto::v1::ListNodesRequest;
use quorate_proto::v1::coordinator_service_client::CoordinatorServiceClient;
use tokio::sync::oneshot;
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use quorate_service::transport::{Need, Security, SecurityArgs, authorize, explain, standard_routes};

fn security(token: Option<&str>, read_only: Option<&str>) -> Result<Security> {
    let (token, read_only_token) = (token.map(Into::into), read_only.map(Into::into));
    SecurityArgs { token, read_only_token, ..Default::default() }.load()
}

/// A server whose one call has this need, and answers ALREADY_EXISTS to whoever meets it.
async fn server(need: Need) -> Result<(String, oneshot::Sender<()>)> {
    let call = move |request: axum::extract::Request| async move {
        let outcome = authorize(&tonic::Request::from_http(request), need);
        outcome.map_or_else(|refusal| refusal, |caller| Status::already_exists(caller.name)).into_http::<String>()
    };
    let routes = standard_routes().0.into_axum_router();
    let router = routes.route("/quorate.v1.CoordinatorService/ListNodes", axum::routing::post(call));
    let listener = security(Some("full"), Some("read"))?.bind("127.0.0.1:0".parse()?).await?;
    let url = format!("http://{}", listener.local_addr());
    let (stop, stopped) = oneshot::channel();
    tokio::spawn(listener.serve(router, stopped));
    Ok((url, stop))
}

#[tokio::test]
async fn each_token_meets_only_its_needs() -> Result<()> {
    for need in [Need::Read, Need::Operate, Need::Command, Need::Replicate] {
        let (url, _stop) = server(need).await?;
        let read_only = if need == Need::Read { Code::AlreadyExists } else { Code::PermissionDenied };
        for (token, expected) in [
            (Some("full"), Code::AlreadyExists),
            (Some("read"), read_only),
            (Some("ful"), Code::Unauthenticated),
            (None, Code::Unauthenticated),
        ] {
            let mut client = CoordinatorServiceClient::new(security(token, None)?.connect(&url)?);
            let status = client.list_nodes(ListNodesRequest {}).await.unwrap_err();
            assert_eq!(status.code(), expected, "{token:?} for {need:?}: {}", explain(&status));
        }
    }
    Ok(())
}

#[tokio::test]
async fn health_needs_no_token_and_shutdown_ends_open_streams() -> Result<()> {
    let (url, stop) = server(Need::Read).await?;
    let mut client = HealthClient::new(security(None, None)?.connect(&url)?);
    let mut updates = client.watch(HealthCheckRequest::default()).await?.into_inner();
    assert!(updates.message().await?.is_some());
    drop(stop);
    assert!(tokio::time::timeout(Duration::from_secs(5), updates.message()).await?.is_err());
    Ok(())
}

#[tokio::test]
async fn nothing_travels_in_clear_beyond_loopback() -> Result<()> {
    let with_token = security(Some("full"), None)?;
    let refusal = |error: Option<anyhow::Error>| error.map(|error| error.to_string()).unwrap_or_default();
    assert!(refusal(with_token.bind("0.0.0.0:0".parse()?).await.err()).contains("needs TLS"));
    assert!(refusal(with_token.connect("http://mq1.invalid:7301").err()).contains("use https://"));
    assert!(refusal(with_token.connect("127.0.0.1:7301").err()).contains("is not an address"));
    assert!(refusal(security(None, None)?.bind("127.0.0.1:0".parse()?).await.err()).contains("no credential"));
    assert!(refusal(security(Some("same"), Some("same")).err()).contains("read-only token equals"));
    Ok(())
}
