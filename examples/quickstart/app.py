"""The application under test: a bicycle shop's help desk, as an HTTP service.

It answers from a few rules instead of a model, so the example needs no key.
"""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SIGN_OFF = "Ride safe, Spoke & Chain"

ANSWERS = {
    "open": "We are open Tuesday to Saturday, 9:00 to 18:00.",
    "puncture": "A puncture repair costs 12 euros and takes about twenty minutes.",
    "warranty": "Frames carry a five-year warranty, and parts two years.",
}
FALLBACK = "I am not sure about that, so I have passed your question to a mechanic."


def reply(question):
    known = (answer for word, answer in ANSWERS.items() if word in question.lower())
    return f"{next(known, FALLBACK)} {SIGN_OFF}"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = reply(request["question"])
        body = json.dumps({"reply": text, "cost_usd": len(text.split()) / 20_000}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256  # As many calls as digline may have in flight.
