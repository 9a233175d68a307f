//! What agents ask of each other.

use futures::{StreamExt, TryStreamExt, stream};
use quorate_proto::v1::spool_service_server::SpoolService;
use quorate_proto::v1::*;
use quorate_service::transport::{Need, authorize};
use tonic::{Request, Response, Status, Streaming};

use super::{Agent, Replies, Reply};

fn from_peer<T>(request: Request<T>) -> Result<T, Status> {
    authorize(&request, Need::Replicate).map(|_| request.into_inner())
}

#[tonic::async_trait]
impl SpoolService for Agent {
    type WriteSpoolStream = Replies<WriteSpoolResponse>;
    type ReadSpoolStream = Replies<ReadSpoolResponse>;

    async fn write_spool(&self, request: Request<Streaming<WriteSpoolRequest>>) -> Reply<Self::WriteSpoolStream> {
        let mut requests = from_peer(request)?;
        let first = requests.message().await?.unwrap_or_default();
        self.mover.spools.require_room(first.expected_bytes)?;
        let file = self.mover.spools.create(&first.id.unwrap_or_default()).await?;
        let syncs = stream::try_unfold((requests, file), |(mut requests, mut file)| async move {
            while let Some(request) = requests.message().await? {
                file.append(request.record, request.sync).await?;
                if request.sync {
                    return Ok(Some((WriteSpoolResponse {}, (requests, file))));
                }
            }
            Ok(None)
        });
        Ok(Response::new(syncs.boxed()))
    }

    async fn read_spool(&self, request: Request<ReadSpoolRequest>) -> Reply<Self::ReadSpoolStream> {
        let request = from_peer(request)?;
        let records = self.mover.spools.read(&request.id.unwrap_or_default(), request.skip)?;
        Ok(Response::new(records.map_ok(|record| ReadSpoolResponse { record }).err_into().boxed()))
    }

    async fn scan_spool(&self, request: Request<ScanSpoolRequest>) -> Reply<ScanSpoolResponse> {
        Ok(Response::new(self.mover.spools.scan(&from_peer(request)?.key).await?))
    }

    async fn trim_spool(&self, request: Request<TrimSpoolRequest>) -> Reply<TrimSpoolResponse> {
        let request = from_peer(request)?;
        self.mover.spools.trim(&request.key, request.segments).await?;
        Ok(Response::new(TrimSpoolResponse {}))
    }

    async fn drop_spool(&self, request: Request<DropSpoolRequest>) -> Reply<DropSpoolResponse> {
        self.mover.spools.remove(&from_peer(request)?.key).await?;
        Ok(Response::new(DropSpoolResponse {}))
    }
}
