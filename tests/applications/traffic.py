"""Each application prints `sent N` once the broker has confirmed job N, and `done N` on handling it."""

import itertools
import os
import time

BROKER = os.environ["BROKER"]


def say(event, number):
    os.write(1, f"{event} {number}\n".encode())


def keep_sending(send):
    for number in itertools.count():
        try:
            send(number)
            say("sent", number)
        except Exception as error:
            say("unsent", f"{number}: {error!r}")
            time.sleep(0.1)
        time.sleep(0.02)
