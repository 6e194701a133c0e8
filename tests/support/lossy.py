"""A broker behind a relay that can lose the answers to writes, after the broker has made them."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from tests.support.broker import Broker
from tests.support.processes import free_port

PRODUCE = b"\0\0"


class _Relay(BaseRequestHandler):
    def handle(self):
        owner = self.server.owner
        with suppress(OSError), socket.create_connection(("127.0.0.1", owner.inner_port)) as broker:
            requests, answers = self.request.makefile("rb"), broker.makefile("rb")
            while request := _frame(requests):
                broker.sendall(request)
                if not (answer := _frame(answers)):
                    return
                if request[4:6] == PRODUCE and owner.losing:
                    owner.lost += 1
                    return
                self.request.sendall(answer)


def _frame(stream):
    size = stream.read(4)
    return size and size + stream.read(int.from_bytes(size))


class LossyBroker(Broker):
    """Clients of `relayed` hear no answer to a write while `losing` is set. `address` is direct."""

    def __init__(self, folder):
        super().__init__(folder)
        self.losing, self.lost, self.inner_port = False, 0, free_port()
        self._relay = ThreadingTCPServer(("127.0.0.1", 0), _Relay)
        self._relay.owner, self._relay.daemon_threads = self, True
        self.relayed = f"127.0.0.1:{self._relay.server_address[1]}"
        self.settings = {
            "listeners": f"{self.properties()['listeners']},RELAYED://127.0.0.1:{self.inner_port}",
            "advertised.listeners": f"PLAINTEXT://{self.address},RELAYED://{self.relayed}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,RELAYED:PLAINTEXT",
            # A killed broker may register again only when its old session has run out.
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
        }

    def __enter__(self):
        threading.Thread(target=self._relay.serve_forever, daemon=True).start()
        return super().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        self._relay.shutdown()
        self._relay.server_close()
