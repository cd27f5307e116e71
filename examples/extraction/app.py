"""The application under test: it turns a bakery's order emails into JSON.

It uses a few patterns instead of a model, so the example needs no key. Like many models, it answers in text,
with a code fence round the JSON.
"""

import json
import re

PRICES = {"sourdough": 4.2, "baguette": 1.9, "croissant": 1.35, "brownie": 2.5}
DAYS = "monday|tuesday|wednesday|thursday|friday|saturday"


def extract(email):
    text = email.lower()
    found = re.findall(rf"(\d+) ({'|'.join(PRICES)})", text)
    lines = [{"item": item, "quantity": int(quantity)} for quantity, item in found]
    day = re.search(DAYS, text)
    order = {
        "customer": email.rpartition(", ")[2],
        "day": day[0] if day else None,
        "delivery": "deliver" in text,
        "lines": lines,
        "total": sum(PRICES[line["item"]] * line["quantity"] for line in lines),
    }
    return f"```json\n{json.dumps(order)}\n```"


def application(environ, start_response):
    email = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))["email"]
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps({"text": extract(email)}).encode()]
