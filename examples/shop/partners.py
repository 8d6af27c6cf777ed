"""Stands in for the shipping service, which takes at most 10 of anything, and for whoever reads the news."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Partners(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/news":
            print(body["type"], body["subject"], body["data"], flush=True)
            status, answer = 200, {}
        elif body["quantity"] > 10:
            status, answer = 422, {"reason": "it is too heavy to ship"}
        else:
            # A repeat has the same key, and must get the same answer.
            status, answer = 200, {"parcel": self.headers["idempotency-key"][-12:]}
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 2114), Partners).serve_forever()
