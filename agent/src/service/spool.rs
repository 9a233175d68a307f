//! What agents ask of each other.

use futures::{StreamExt, TryStreamExt, stream};
use quorate_engine::stage::Spools;
use quorate_proto::v1::spool_service_server::SpoolService;
use quorate_proto::v1::*;
use quorate_service::transport::faults::status;
use quorate_service::transport::{Need, authorize};
use tonic::{Request, Response, Status, Streaming};

use super::{Agent, Replies, Reply, reply, required};

fn from_peer<T>(request: Request<T>) -> Result<T, Status> {
    authorize(&request, Need::Replicate).map(|_| request.into_inner())
}

impl Agent {
    fn spools(&self) -> &dyn Spools {
        &*self.executor.tools().spools
    }
}

#[tonic::async_trait]
impl SpoolService for Agent {
    type WriteSpoolStream = Replies<WriteSpoolResponse>;
    type ReadSpoolStream = Replies<ReadSpoolResponse>;

    async fn write_spool(&self, request: Request<Streaming<WriteSpoolRequest>>) -> Reply<Self::WriteSpoolStream> {
        let mut requests = from_peer(request)?;
        let first = required(requests.message().await?, "first message")?;
        let id = required(first.id, "id")?;
        let file = match first.after {
            None => self.spools().create(id, first.expected_bytes),
            Some(after) => self.spools().extend(id, after),
        };
        let file = file.await.map_err(status)?;
        let syncs = stream::try_unfold((requests, file), |(mut requests, mut file)| async move {
            while let Some(request) = requests.message().await? {
                file.append(request.record, request.sync).await.map_err(status)?;
                if request.sync {
                    return Ok(Some((WriteSpoolResponse {}, (requests, file))));
                }
            }
            Ok(None)
        });
        Ok(Response::new(syncs.boxed()))
    }

    async fn read_spool(&self, request: Request<ReadSpoolRequest>) -> Reply<Self::ReadSpoolStream> {
        let ReadSpoolRequest { id, skip } = from_peer(request)?;
        let records = self.spools().read(required(id, "id")?, skip).await;
        reply(records, |records| records.map_ok(|record| ReadSpoolResponse { record }).map_err(status).boxed())
    }

    async fn scan_spool(&self, request: Request<ScanSpoolRequest>) -> Reply<ScanSpoolResponse> {
        reply(self.spools().scan(&from_peer(request)?.key).await, |scan| scan)
    }

    async fn trim_spool(&self, request: Request<TrimSpoolRequest>) -> Reply<TrimSpoolResponse> {
        let TrimSpoolRequest { key, segments } = from_peer(request)?;
        reply(self.spools().trim(&key, segments).await, |()| TrimSpoolResponse {})
    }

    async fn drop_spool(&self, request: Request<DropSpoolRequest>) -> Reply<DropSpoolResponse> {
        reply(self.spools().remove(&from_peer(request)?.key).await, |()| DropSpoolResponse {})
    }
}
