"""Delayed jobs on kombu's ladder of 28 queues, which follows NServiceBus's. Usage: delay_ladder.py send | work

A job's routing key spells its delay in binary. Level n holds it for 2^n seconds, and dead-letters it to the next.
"""

import sys
import time

from kombu import Connection, Exchange, Queue
from kombu.mixins import ConsumerMixin
from kombu.transport import native_delayed_delivery as ladder
from traffic import BROKER, keep_sending, say

JOBS = Queue("jobs", Exchange("jobs", "topic"), "jobs")


class Worker(ConsumerMixin):
    connection = Connection(BROKER)

    def get_consumers(self, consumer, channel):
        ladder.declare_native_delayed_delivery_exchanges_and_queues(channel.connection.client, "classic")
        JOBS.declare(channel=channel)
        ladder.bind_queue_to_native_delayed_delivery_exchange(channel.connection.client, JOBS)
        return [consumer([JOBS], callbacks=[self.handle])]

    def on_consume_ready(self, *_):
        say("ready", 0)

    def handle(self, job, message):
        say("done" if time.time() >= job["due"] else "early", job["number"])
        message.ack()


def send(number):
    delay = 1 + number % 7
    job = {"number": number, "due": time.time() + delay - 0.05}
    with Connection(BROKER, transport_options={"confirm_publish": True}) as connection:
        connection.Producer().publish(job, ladder.calculate_routing_key(delay, "jobs"), exchange=ladder.level_name(27))


if sys.argv[1] == "send":
    keep_sending(send)
Worker().run()
