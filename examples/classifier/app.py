"""The application under test: it sorts tenants' repair requests into urgent and routine.

It adds up the weights of a few words instead of asking a model, so the example needs no key.
"""

import json
import re

WEIGHTS = {
    "gas": 3,
    "smoke": 3,
    "sparks": 3,
    "flooding": 3,
    "burst": 3,
    "heating": 2,
    "locked": 2,
    "leak": 1,
    "ceiling": 1,
    "battery": -2,
    "annual": -2,
}
URGENT_FROM = 2


def triage(message):
    words = set(re.findall(r"[a-z]+", message.lower()))
    return "urgent" if sum(WEIGHTS.get(word, 0) for word in words) >= URGENT_FROM else "routine"


def application(environ, start_response):
    message = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))["message"]
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps({"priority": triage(message)}).encode()]
