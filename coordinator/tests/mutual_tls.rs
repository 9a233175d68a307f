//! Who gets in where, with certificates made by `quorate certificates`.

use std::future::pending;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use quorate_proto::v1::ListNodesRequest;
use quorate_proto::v1::coordinator_service_client::CoordinatorServiceClient;
use quorate_service::transport::{Need, Security, SecurityArgs, authorize, explain, standard_routes};
use tonic::{Code, Status};

const CALL: &str = "/quorate.v1.CoordinatorService/ListNodes";

fn certificates(directory: &Path, holders: &str) -> Result<bool> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_quorate"));
    Ok(command.args(["certificates", "--out-dir"]).arg(directory).args(holders.split(' ')).output()?.status.success())
}

fn cluster() -> Result<tempfile::TempDir> {
    let directory = tempfile::tempdir()?;
    let servers = "--for-coordinator control,127.0.0.1 --for-agent mq1,127.0.0.1 --for-agent mq2";
    assert!(certificates(directory.path(), servers)?);
    assert!(certificates(directory.path(), "--for-operator deploy --for-viewer dashboard")?);
    Ok(directory)
}

fn security(trusted: &Path, holder: Option<(&Path, &str)>, token: Option<&str>) -> Result<Security> {
    let file = |suffix| holder.map(|(directory, stem)| directory.join(format!("{stem}{suffix}.pem")));
    SecurityArgs {
        token: token.map(Into::into),
        tls_ca_cert_file: Some(trusted.join("ca.pem")),
        tls_cert_file: file(""),
        tls_key_file: file("-key"),
        ..Default::default()
    }
    .load()
}

/// Its one call has this need, and answers ALREADY_EXISTS with the name of whoever meets it.
async fn server(directory: &Path, stem: &str, need: Need) -> Result<String> {
    let call = move |request: axum::extract::Request| async move {
        let outcome = authorize(&tonic::Request::from_http(request), need);
        outcome.map_or_else(|refusal| refusal, |caller| Status::already_exists(caller.name)).into_http::<String>()
    };
    let router = standard_routes().0.into_axum_router().route(CALL, axum::routing::post(call));
    let listener = security(directory, Some((directory, stem)), Some("token"))?.bind("127.0.0.1:0".parse()?).await?;
    let url = format!("https://{}", listener.local_addr());
    tokio::spawn(listener.serve(router, pending::<()>()));
    Ok(url)
}

async fn call(security: Security, url: &str) -> Result<Status> {
    let outcome = CoordinatorServiceClient::new(security.connect(url)?).list_nodes(ListNodesRequest {}).await;
    Ok(outcome.err().unwrap_or_else(|| Status::ok("")))
}

#[tokio::test]
async fn each_role_meets_only_its_needs() -> Result<()> {
    let directory = cluster()?;
    let directory = directory.path();
    for (need, admitted) in [
        (Need::Read, &["control", "deploy", "dashboard", "token from 127.0.0.1"][..]),
        (Need::Operate, &["deploy", "token from 127.0.0.1"]),
        (Need::Command, &["control"]),
        (Need::Replicate, &["mq2"]),
    ] {
        let url = server(directory, "agent-mq1", need).await?;
        let mut statuses = Vec::new();
        for stem in ["coordinator-control", "agent-mq2", "operator-deploy", "viewer-dashboard"] {
            statuses.push(call(security(directory, Some((directory, stem)), None)?, &url).await?);
        }
        statuses.push(call(security(directory, None, Some("token"))?, &url).await?);
        statuses.retain(|status| status.code() != Code::PermissionDenied);
        assert_eq!(statuses.iter().map(explain).collect::<Vec<_>>(), admitted, "{need:?}");
        assert_eq!(call(security(directory, None, None)?, &url).await?.code(), Code::Unauthenticated);
    }
    Ok(())
}

#[tokio::test]
async fn other_authorities_and_other_names_are_refused() -> Result<()> {
    let (ours, theirs) = (cluster()?, cluster()?);
    let (ours, theirs) = (ours.path(), theirs.path());
    let url = server(ours, "agent-mq1", Need::Read).await?;
    let misnamed = server(ours, "agent-mq2", Need::Read).await?;
    for (security, url) in [
        (security(ours, Some((theirs, "coordinator-control")), None)?, &url),
        (security(theirs, None, Some("token"))?, &url),
        (security(ours, None, Some("token"))?, &misnamed),
        (security(ours, None, Some("token"))?, &url.replace("https", "http")),
    ] {
        let status = call(security, url).await?;
        assert!(std::error::Error::source(&status).is_some(), "the server answered: {status}");
    }
    Ok(())
}

#[tokio::test]
async fn a_form_posted_through_a_browser_with_a_certificate_makes_no_call() -> Result<()> {
    let directory = cluster()?;
    let url = server(directory.path(), "agent-mq1", Need::Operate).await?;
    let read = |name| std::fs::read(directory.path().join(name));
    let browser = quorate_service::transport::http_client()
        .no_proxy()
        .tls_certs_only([reqwest::Certificate::from_pem(&read("ca.pem")?)?])
        .identity(reqwest::Identity::from_pem(
            &[read("operator-deploy.pem")?, read("operator-deploy-key.pem")?].concat(),
        )?)
        .build()?;
    for (content_type, code) in [("text/plain", Code::InvalidArgument), ("application/grpc", Code::AlreadyExists)] {
        let reply = browser.post(format!("{url}{CALL}")).header("content-type", content_type).send().await?;
        assert_eq!(Status::from_header_map(reply.headers()).map(|status| status.code()), Some(code));
    }
    Ok(())
}

#[test]
fn keys_are_private_and_never_replaced() -> Result<()> {
    let directory = cluster()?;
    let key = directory.path().join("agent-mq1-key.pem");
    let before = std::fs::read(&key)?;
    assert_eq!(key.metadata()?.permissions().mode() & 0o777, 0o600);
    assert!(!certificates(directory.path(), "--for-agent mq1")?);
    assert!(!certificates(directory.path(), "--for-operator ../up")?);
    assert_eq!(std::fs::read(&key)?, before);
    Ok(())
}
