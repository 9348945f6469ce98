"""Reserves an estimate with Weir, and settles the real cost afterwards. It needs only the standard library."""

import json
import logging
import os
import urllib.request
from contextlib import contextmanager
from types import SimpleNamespace

URL = os.environ.get("WEIR_URL", "http://127.0.0.1:8080/json")
DOMAIN = "llm"


class Refused(Exception):
    """The limit has no room. The argument is Retry-After, if the domain sends that."""


def call(key, value, **fields):
    """Weir's answer, or an empty one if it gives none, so that an outage admits the request."""
    descriptor = {"entries": [{"key": key, "value": value}], **fields}
    body = json.dumps({"domain": DOMAIN, "descriptors": [descriptor]}).encode()
    try:
        with urllib.request.urlopen(URL, body, timeout=2) as response:
            return json.load(response)
    except OSError as error:
        if getattr(error, "code", None) == 429:
            raise Refused(error.headers["Retry-After"]) from None
        logging.warning("no answer from Weir: %s", error)
        return {}


@contextmanager
def reserve(team):
    """Takes the limit's estimate, or raises Refused. The block sets `cost`, which is 0 if it fails before that."""
    ticket = call("team", team).get("dynamicMetadata", {}).get(f"ticket.{DOMAIN}")
    usage = SimpleNamespace(cost=0)
    try:
        yield usage
    finally:
        if ticket:
            call("weir_ticket", ticket, hitsAddend=usage.cost)


if __name__ == "__main__":
    try:
        with reserve("search") as usage:
            usage.cost = 2500  # What the model's response says that it used.
        print("served")
    except Refused:
        print("refused")
