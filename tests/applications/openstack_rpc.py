"""Two OpenStack services on oslo.messaging, one with durable queues. Usage: openstack_rpc.py send | work"""

import sys
import time

import oslo_messaging
from oslo_config import cfg
from traffic import BROKER, keep_sending, say


def service(topic, durable):
    settings = cfg.ConfigOpts()
    oslo_messaging.set_transport_defaults(topic)
    transport = oslo_messaging.get_rpc_transport(settings, BROKER.replace("amqp:", "rabbit:"))
    settings.set_override("amqp_durable_queues", durable, "oslo_messaging_rabbit")
    return transport, oslo_messaging.Target(exchange=topic, topic=topic)


class Endpoint:
    def job(self, context, number):
        say("done", number)


services = [service("compute", durable=True), service("network", durable=False)]
if sys.argv[1] == "send":
    clients = [oslo_messaging.get_rpc_client(transport, target, timeout=30) for transport, target in services]

    def send(number):
        client = clients[number % 2]
        # A call waits for its answer on a transient reply queue.
        (client.call if number % 5 == 0 else client.cast)({}, "job", number=number)

    keep_sending(send)
for transport, target in services:
    oslo_messaging.get_rpc_server(transport, target(server="host-1"), [Endpoint()]).start()
say("ready", 0)
time.sleep(3600)
