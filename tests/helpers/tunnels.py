"""Forwards a port of loopback to another, as ``ssh -L`` would."""

import math
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path


def tunnel(port, pid=None, bytes_a_second=math.inf):
    """Return the URL that leads to ``port``, in our own network namespace or in that of ``pid``."""
    listener = socket.create_server(("127.0.0.1", 0))

    def serve():
        if pid:
            with Path(f"/proc/{pid}/ns/net").open() as network:
                os.setns(network, os.CLONE_NEWNET)  # for this thread, and those that it starts
        while True:
            _in_background(_forward, listener.accept()[0], port, bytes_a_second)

    _in_background(serve)
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def _in_background(action, *arguments):
    threading.Thread(target=action, args=arguments, daemon=True).start()


def _forward(near, port, rate):
    with near, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
        _in_background(_pump, near, far, rate)
        _pump(far, near, rate)


def _pump(source, sink, rate):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
            time.sleep(len(data) / rate)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
