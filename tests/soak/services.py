"""What the hosts call on loopback: a bank, an airline, a provider that flaps, and a steady one."""

import itertools
import json
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MOODS = ["well", "broken", "well", "throttling", "well", "cut off", "well", "hung"]
SECONDS_PER_MOOD = 3


class Services(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.payments = defaultdict(list)  # by order. Like a real bank, it pays once for each key.
        self.seats = defaultdict(list)  # by trip: what was asked of the airline, and the key
        self.moods_met = Counter()
        self.after_payment = lambda pid: None
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        with suppress(ConnectionError, json.JSONDecodeError):  # its host was killed, or hung up
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            if self.path == "/pay":
                self.pay(body)
            elif self.path == "/seat":
                self.server.seats[body["trip"]].append((body["action"], body["key"]))
                self.reply(200, [])
            elif self.path == "/steady":
                self.say(body["words"])
            else:
                self.flap(body["words"])

    def pay(self, payment):
        self.server.payments[payment["order"]].append(payment)
        self.server.after_payment(payment["pid"])
        self.reply(200, [f"receipt {payment['order']}"])

    def flap(self, words):
        mood = MOODS[int(time.monotonic() / SECONDS_PER_MOOD) % len(MOODS)]
        self.server.moods_met[mood] += 1
        match mood:
            case "well":
                self.say(words)
            case "cut off":
                self.say(words, only=2)
            case "hung":
                self.say(words, only=1)
                self.rfile.read(1)  # until the host hangs up
            case _:
                self.reply(429 if mood == "throttling" else 500, [])

    def say(self, words, only=None):
        self.reply(200, [f"{word}\n" for word in words], only)

    def reply(self, status, parts, only=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len("".join(parts))))
        self.end_headers()
        for part in itertools.islice(parts, only):
            self.wfile.write(part.encode())
            time.sleep(0.005)

    def log_message(self, *arguments):
        pass
