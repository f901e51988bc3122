"""Stands in for a command: hands its arguments and open files to tests/warm_server.py, and waits."""

import contextlib
import json
import os
import socket
import sys

descriptors = []
for number in range(100):  # bash's <(...) is number 63
    with contextlib.suppress(OSError):
        os.fstat(number)
        descriptors.append(number)

request = {"argv": sys.argv[2:], "cwd": os.getcwd(), "env": dict(os.environ), "descriptors": descriptors}
with socket.socket(socket.AF_UNIX) as server:
    server.connect(sys.argv[1])
    socket.send_fds(server, [b"!"], descriptors)
    server.sendall(json.dumps(request).encode() + b"\n")
    sys.exit((server.recv(1) or b"\x01")[0])
