"""A stand-in for vendors' device plugins. Each argument is RESOURCE=PATH: two Pods may have that device."""

import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc  # type: ignore[import-untyped]

FOLDER = Path("/var/lib/kubelet/device-plugins")


def message(*fields: bytes) -> bytes:
    """A protocol buffer of short texts, with the field numbers 1, 2 and so on. Empty ones are left out."""
    return b"".join(bytes([n << 3 | 2, len(it)]) + it for n, it in enumerate(fields, 1) if it)


def offer(resource: str, device: bytes) -> object:
    def list_and_watch(*_: object) -> Iterator[bytes]:
        yield b"".join(message(message(name, b"Healthy")) for name in (b"a", b"b"))
        threading.Event().wait()

    allocation = message(message(b"", b"", message(device, device, b"rw")))
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(lambda *_: allocation),
    }
    handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server, socket = grpc.server(ThreadPoolExecutor(4), [handler]), resource.replace("/", "-")
    server.add_insecure_port(f"unix:{FOLDER / socket}")
    server.start()
    kubelet = grpc.insecure_channel(f"unix:{FOLDER}/kubelet.sock", [("grpc.default_authority", "localhost")])
    register = kubelet.unary_unary("/v1beta1.Registration/Register")
    register(message(b"v1beta1", socket.encode(), resource.encode()), wait_for_ready=True)
    return server


def main() -> None:
    # The kubelet empties the folder when it starts.
    while not (FOLDER / "kubelet.sock").exists():
        time.sleep(1)
    pairs = (argument.split("=") for argument in sys.argv[1:])
    _servers = [offer(resource, device.encode()) for resource, device in pairs]
    threading.Event().wait()


main()
