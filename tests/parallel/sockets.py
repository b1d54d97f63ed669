import ipaddress
import socket
from contextlib import contextmanager, suppress

import psutil


def listening_beyond_loopback(process):
    """The addresses, other than loopback, on which a process or its descendants listen."""
    found = []
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            for connection in member.net_connections():
                if connection.status != psutil.CONN_LISTEN:
                    continue
                host = ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:"))
                if not host.is_loopback:
                    found.append(tuple(connection.laddr))
    return found


@contextmanager
def refusing_port():
    """A loopback port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
