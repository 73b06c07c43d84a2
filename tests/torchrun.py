"""`python -m tests.torchrun ARGUMENTS` is `torchrun ARGUMENTS`, listening on 127.0.0.1 alone.

Whatever address it is given, torchrun's store listens on every interface, unless its process has one on that port.
"""

import os
import socket
import sys

from torch.distributed import TCPStore, run

if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    listening = socket.create_server(("127.0.0.1", 0))
    host, port = listening.getsockname()
    store = TCPStore(host, port, is_master=True, multi_tenant=True, master_listen_fd=listening.detach())
    run.main(["--master_addr", host, "--master_port", str(port), *sys.argv[1:]])
