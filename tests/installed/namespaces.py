"""Migrates over mutual TLS with each node in its own network namespace, using installed binaries. Needs root.

Usage: namespaces.py DIRECTORY_OF_THE_BINARIES RABBITMQ_PREFIX

The namespaces are joined only to one another, so nothing here can reach the machine's own network.
"""

import base64
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

NODES = [f"10.77.0.{number}" for number in (1, 2, 3)]
OPERATOR = "10.77.0.9"
COORDINATOR = f"https://{NODES[0]}:7300"
MESSAGES = 200
BINARIES, RABBITMQ = (Path(argument).resolve() for argument in sys.argv[1:3])

CONFIGURATION = """
quorum_queue.property_equivalence.relaxed_checks_on_redeclaration = true
cluster_formation.peer_discovery_backend = classic_config
cluster_formation.discovery_retry_limit = 120
""" + "".join(f"cluster_formation.classic_config.nodes.{n} = rabbit@{node}\n" for n, node in enumerate(NODES))


class Machine:
    """A network namespace with one address, and a directory."""

    def __init__(self, address: str, switch: str, root: Path, cleanup: ExitStack) -> None:
        self.address, self.cleanup, self.keys = address, cleanup, root / "keys"
        self.namespace = new_namespace(address, cleanup)
        port = f"port{address.rsplit('.')[-1]}"
        ip(switch, f"link add {port} type veth peer name eth0 netns {self.namespace}")
        ip(switch, f"link set {port} master bridge up")
        for command in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
            ip(self.namespace, command)
        self.home = root / address
        self.home.mkdir()
        self.environment = {
            "PATH": f"{BINARIES}:{RABBITMQ}/lib/rabbitmq/sbin:{RABBITMQ}/bin:{os.environ['PATH']}",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
        }

    def certify(self, stem: str) -> list[str]:
        files = {"ca-cert": "ca", "cert": stem, "key": f"{stem}-key"}
        return [f"--tls-{kind}-file={self.keys}/{name}.pem" for kind, name in files.items()]

    def run(self, *command: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        inside = ["ip", "netns", "exec", self.namespace, *command]
        return subprocess.run(
            inside, env=self.environment, cwd=self.home, input=stdin, capture_output=True, text=True, timeout=120
        )

    def start(self, *command: str) -> None:
        log = self.cleanup.enter_context((self.home / f"{command[0]}.log").open("w"))
        inside = ["ip", "netns", "exec", self.namespace, *command]
        process = subprocess.Popen(
            inside, env=self.environment, cwd=self.home, stdout=log, stderr=log, start_new_session=True
        )
        self.cleanup.callback(process.wait)
        self.cleanup.callback(end_group, process.pid)

    def start_node(self, cookie: str) -> None:
        (self.home / ".erlang.cookie").write_text(cookie)
        (self.home / "rabbitmq.conf").write_text(CONFIGURATION)
        (self.home / "plugins").write_text("[rabbitmq_management].")
        self.environment |= {
            "ERL_ZFLAGS": "-start_epmd false +sbwt none +sbwtdcpu none +sbwtdio none",
            "RABBITMQ_NODENAME": f"rabbit@{self.address}",
            "RABBITMQ_USE_LONGNAME": "true",
            "RABBITMQ_CONFIG_FILE": f"{self.home}/rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{self.home}/plugins",
            "RABBITMQ_MNESIA_BASE": f"{self.home}/data",
            "RABBITMQ_LOG_BASE": str(self.home),
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
            "RUNNING_UNDER_SYSTEMD": "true",
            "QUORATE_USERNAME": "guest",
            "QUORATE_PASSWORD": "guest",
        }
        self.start("epmd")
        self.start("rabbitmq-server")
        self.start(
            "quorate-agent", "--listen=0.0.0.0:7301", "--state-dir=agent", *self.certify(f"agent-{self.address}")
        )

    def management(self, method: str, path: str, body: object = None) -> Any:
        curl = ["curl", "-sS", "--fail-with-body", "-u", "guest:guest", "-X", method, "-d", "@-"]
        reply = self.run(*curl, f"http://127.0.0.1:15672/api/{path}", stdin=json.dumps(body))
        assert reply.returncode == 0, reply
        return json.loads(reply.stdout or "null")


def end_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def ip(namespace: str, command: str) -> None:
    subprocess.run(["ip", "-n", namespace, *command.split()], check=True)


def new_namespace(name: str, cleanup: ExitStack) -> str:
    namespace = f"quorate-{os.getpid()}-{name}"
    subprocess.run(["ip", "netns", "add", namespace], check=True)
    cleanup.callback(subprocess.run, ["ip", "netns", "delete", namespace])
    return namespace


def until_it_succeeds(attempt: Callable[[], subprocess.CompletedProcess[str]]) -> str:
    deadline = time.monotonic() + 120
    while (outcome := attempt()).returncode != 0:
        assert time.monotonic() < deadline, outcome
        time.sleep(1)
    return outcome.stdout


def load(node: Machine, queue: str) -> list[str]:
    node.management("PUT", f"queues/%2F/{queue}", {"durable": True})
    bodies = [base64.b64encode(random.randbytes(1024)).decode() for _ in range(MESSAGES)]
    for body in bodies:
        message = {"routing_key": queue, "payload": body, "payload_encoding": "string", "properties": {}}
        assert node.management("POST", "exchanges/%2F/amq.default/publish", message)["routed"]
    return bodies


def check_refusals(operator: Machine, nodes: list[Machine]) -> None:
    def http_status(machine: Machine, url: str) -> str:
        curl = ["curl", "-s", "-o", "/dev/null", "-w", "%{http_code}", "--cacert", f"{machine.keys}/ca.pem"]
        return machine.run(*curl, "-u", "guest:guest", f"{url}/api/queue-migration/status").stdout

    assert http_status(nodes[0], "https://127.0.0.1:7300") == "200", "guest was refused on loopback"
    assert http_status(operator, COORDINATOR) == "401", "guest got in from another machine"
    as_agent = operator.run("quorate", "list", f"--coordinator={COORDINATOR}", *operator.certify(f"agent-{NODES[1]}"))
    assert as_agent.returncode == 1 and "has the role agent" in as_agent.stderr, as_agent


def main(root: Path, cleanup: ExitStack) -> None:
    switch = new_namespace("switch", cleanup)
    ip(switch, "link add name bridge up type bridge")
    operator, *nodes = (Machine(address, switch, root, cleanup) for address in [OPERATOR, *NODES])
    holders = [f"--for-coordinator={NODES[0]},127.0.0.1", "--for-operator=test", *(f"--for-agent={n}" for n in NODES)]
    operator.run("quorate", "certificates", f"--out-dir={operator.keys}", *holders).check_returncode()
    cookie = os.urandom(16).hex()
    for node in nodes:
        node.start_node(cookie)
    serve = ["serve", "--listen=0.0.0.0:7300", "--state-dir=coordinator", *(f"--agent=https://{n}:7301" for n in NODES)]
    nodes[0].start("quorate", *serve, *nodes[0].certify(f"coordinator-{NODES[0]}"))

    def quorate(*arguments: str) -> subprocess.CompletedProcess[str]:
        return operator.run("quorate", *arguments, f"--coordinator={COORDINATOR}", *operator.certify("operator-test"))

    print(until_it_succeeds(lambda: quorate("nodes")))
    nodes[0].management("PUT", "policies/%2F/mirror", {"pattern": ".*", "definition": {"ha-mode": "all"}})
    backlogs = {f"queue-{number}": load(node, f"queue-{number}") for number, node in enumerate(nodes)}
    check_refusals(operator, nodes)
    migrated = quorate("migrate", "--vhost=/", "--yes")
    assert migrated.returncode == 0, migrated
    print(migrated.stdout)

    for queue, bodies in backlogs.items():
        assert nodes[1].management("GET", f"queues/%2F/{queue}?disable_stats=true")["type"] == "quorum"
        everything = {"count": MESSAGES + 1, "ackmode": "ack_requeue_false", "encoding": "auto"}
        found = nodes[1].management("POST", f"queues/%2F/{queue}/get", everything)
        assert [message["payload"] for message in found] == bodies, f"{queue} differs"
    print(f"Read back all {MESSAGES * len(backlogs)} messages, in order.")


if __name__ == "__main__":
    os.umask(0o077)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    with tempfile.TemporaryDirectory(prefix="quorate-") as directory, ExitStack() as stack:
        main(Path(directory), stack)
