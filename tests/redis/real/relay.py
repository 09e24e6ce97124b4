import contextlib
import socket
import threading

from tests.budgets.helpers import PASSWORD


class Relay:
    """Passes requests on to Redis, and can lose the reply to a script or hold one back."""

    def __init__(self, server):
        self.next_fault = None
        self.held = []
        self.server = server
        """Where new connections go, as a name in DNS would say."""
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        upstream = socket.create_connection(("127.0.0.1", self.server.port))
        with contextlib.suppress(OSError), client, upstream:
            threading.Thread(target=self._answer, args=[upstream, client], daemon=True).start()
            while request := client.recv(65536):
                fault = None
                if b"EVAL" in request:
                    fault, self.next_fault = self.next_fault, None
                if fault:
                    client.shutdown(socket.SHUT_WR)
                if fault == "hold request":
                    while rest := client.recv(65536):  # A long request comes in parts.
                        request += rest
                    self.held.append((upstream.dup(), request))
                else:
                    upstream.sendall(request)

    def _answer(self, upstream, client):
        with contextlib.suppress(OSError):
            while reply := upstream.recv(65536):
                client.sendall(reply)
