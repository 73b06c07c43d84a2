"""What keeps our two servers, MONAI Label and the review page, to this machine and to their own pages."""

import re
import socket
from collections.abc import Mapping

from custom.errors import InputError

ADDRESS = "127.0.0.1"
_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)  # any port, which ssh may have changed


def foreign(headers: Mapping[str, str]) -> str | None:
    """Why a request is not for this server: it names another host, or another site's page has made it."""
    host = headers.get("host", "")
    if not _HOST.fullmatch(host):
        return "This server answers only at 127.0.0.1 and localhost. From another machine, forward its port with ssh."
    same_origin = headers.get("origin", f"http://{host}") == f"http://{host}"
    if not same_origin or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return "This server does not answer other sites' pages."
    return None


def listen(port: int) -> socket.socket:
    """A socket that only this machine can reach."""
    try:
        return socket.create_server((ADDRESS, port))
    except (OSError, OverflowError):
        raise InputError(f"Port {port} is taken or not allowed. Choose another with --port.") from None
