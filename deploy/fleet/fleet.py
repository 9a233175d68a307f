"""Checks a list of clusters, migrates the first as a canary and then the rest, and stops at the first failure.

Generate the stubs first, in this directory:

    pip install -r requirements.txt
    python -m grpc_tools.protoc -I ../../proto --python_out=. --pyi_out=. --grpc_python_out=. \
        ../../proto/quorate/v1/*.proto

It logs in as the CLI does: with QUORATE_TOKEN, or QUORATE_TLS_CERT_FILE and QUORATE_TLS_KEY_FILE.
"""

import argparse
import os
import sys
import time
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import grpc
from quorate.v1 import coordinator_pb2 as api
from quorate.v1 import plan_pb2, run_pb2
from quorate.v1.coordinator_pb2_grpc import CoordinatorServiceStub

COULD_NOT_ASK, BLOCKED, RUN_FAILED = 1, 3, 4
DEADLINE_SECONDS = 300
START_ATTEMPTS = 5
UNFINISHED = (run_pb2.RUN_STATUS_PENDING, run_pb2.RUN_STATUS_IN_PROGRESS)


def read_setting(name: str) -> bytes | None:
    path = os.environ.get(f"QUORATE_TLS_{name}_FILE")
    return Path(path).read_bytes() if path else None


def open_channel(url: str) -> grpc.Channel:
    address = urlsplit(url)
    options = [("grpc.max_receive_message_length", 256 << 20), ("grpc.keepalive_time_ms", 10_000)]
    if address.scheme == "https":
        tls = grpc.ssl_channel_credentials(read_setting("CA_CERT"), read_setting("KEY"), read_setting("CERT"))
        return grpc.secure_channel(address.netloc, tls, options)
    if address.scheme == "http" and address.hostname in ("127.0.0.1", "::1", "localhost"):
        return grpc.insecure_channel(address.netloc, options)
    raise argparse.ArgumentTypeError(f"{url}: write https://HOST:PORT; http:// is for loopback only")


class Cluster:
    def __init__(self, url: str) -> None:
        self.url = url
        self.stub = CoordinatorServiceStub(open_channel(url))  # type: ignore[no-untyped-call]
        token = os.environ.get("QUORATE_TOKEN")
        self.login = [("authorization", f"Bearer {token}")] if token else []

    def say(self, text: str) -> None:
        print(f"{self.url}: {text}", flush=True)

    def is_ready(self, selection: api.Selection) -> bool:
        request = api.CheckRequest(selection=selection)
        plans = self.stub.Check(request, metadata=self.login, timeout=DEADLINE_SECONDS).plans
        for plan in plans:
            blockers = [finding.code for finding in plan.findings if finding.severity == plan_pb2.SEVERITY_BLOCKER]
            self.say(f"{plan.vhost!r} is " + ("ready" if plan.ready else f"blocked by {', '.join(blockers)}"))
        return all(plan.ready for plan in plans)

    def start(self, selection: api.Selection) -> list[run_pb2.Run]:
        # The id makes it safe to ask again when an answer is lost.
        request = api.StartRunRequest(selection=selection, request_id=str(uuid.uuid4()))
        attempts = START_ATTEMPTS
        while True:
            try:
                return list(self.stub.StartRun(request, metadata=self.login, timeout=DEADLINE_SECONDS).runs)
            except grpc.RpcError as error:
                attempts -= 1
                if error.code() != grpc.StatusCode.UNAVAILABLE or attempts == 0:
                    raise
                time.sleep(2)

    def follow(self, run: run_pb2.Run) -> run_pb2.Run:
        """A run outlives its coordinator's restarts, so a broken watch is simply opened again."""
        while run.status in UNFINISHED:
            try:
                for update in self.stub.WatchRun(api.WatchRunRequest(run_id=run.id), metadata=self.login):
                    run = update.run
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.UNAVAILABLE:
                    raise
                self.say("waiting for the coordinator")
                time.sleep(1)
        return run

    def migrate(self, selection: api.Selection) -> bool:
        for run in map(self.follow, self.start(selection)):
            if run.status != run_pb2.RUN_STATUS_COMPLETED:
                self.say(f"{run.vhost!r} did not complete: {run.error!r}. Next: {run.next_command}")
                return False
            outage = run.outage.ToTimedelta().total_seconds()
            self.say(f"{run.vhost!r} completed: {run.counts.completed_queues} queues, {outage:.1f} s of outage")
        return True


def main() -> int:
    parser = argparse.ArgumentParser(description="Migrates a fleet of clusters, canary first.")
    parser.add_argument("clusters", nargs="+", type=Cluster, metavar="URL", help="coordinators; the canary is first")
    parser.add_argument("--vhost", action="append", default=[], help="repeatable; default: all")
    parser.add_argument("--soak", type=float, default=600, metavar="SECONDS", help="pause after the canary")
    arguments = parser.parse_args()
    clusters: list[Cluster] = arguments.clusters
    selection = api.Selection(vhosts=arguments.vhost, all_vhosts=not arguments.vhost)

    cluster = canary = clusters[0]
    try:
        ready = True
        for cluster in clusters:
            ready &= cluster.is_ready(selection)
        if not ready:
            return BLOCKED
        for cluster in clusters:
            if not cluster.migrate(selection):
                return RUN_FAILED
            if cluster is canary and len(clusters) > 1:
                canary.say(f"the canary is done; going on in {arguments.soak:g} s unless you press Ctrl-C")
                time.sleep(arguments.soak)
    except grpc.RpcError as error:
        cluster.say(f"{error.code().name}: {error.details()}")
        refused = error.code() in (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.ABORTED)
        return BLOCKED if refused else COULD_NOT_ASK
    return 0


if __name__ == "__main__":
    sys.exit(main())
