"""A Celery application. Usage: celery_tasks.py send | work | work-without-global-qos"""

import sys

from celery import Celery
from kombu import Queue
from traffic import BROKER, keep_sending, say

app = Celery(broker=BROKER)
app.conf.update(task_acks_late=True, broker_transport_options={"confirm_publish": True})


@app.task(name="job")
def job(number):
    say("done", number)


if sys.argv[1] == "send":
    keep_sending(job.delay)
if sys.argv[1] == "work-without-global-qos":
    app.conf.task_queues = [Queue("celery", queue_arguments={"x-queue-type": "quorum"}, no_declare=True)]
app.worker_main(["worker", "--pool=solo", "--loglevel=info"])
