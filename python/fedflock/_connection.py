"""A coordinator's gRPC API. The messages' types come from the coordinator."""

import contextlib
import ipaddress
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from fedflock import _programs
from fedflock._errors import BadInput, RunFailed, error_for

# A protobuf message, whose class is made at run time.
Proto = Any

SERVICE = "fedflock.pb.Coordinator"
CONNECT_SECONDS = 10
CALL_SECONDS = RESTART_SECONDS = 600
OPTIONS = {
    "grpc.max_receive_message_length": -1,
    # A coordinator that does not answer pings is given up.
    "grpc.keepalive_time_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.enable_http_proxy": 0,
    # A retry would need a copy of everything sent on a stream.
    "grpc.enable_retries": 0,
}


def read_credentials(path: str | os.PathLike[str], address: str | None) -> dict[str, str]:
    try:
        found = json.loads(Path(path).read_bytes())
        return {**found, "token": str(found["token"]), "address": address or found["address"]}
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        # The cause would quote the secret.
        raise BadInput(
            f"{path}: expected the `credentials` file of a coordinator's state folder, found other "
            "contents"
        ) from None


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _open_channel(credentials: Mapping[str, str]) -> grpc.Channel:
    address, options = credentials["address"], [*OPTIONS.items()]
    if certificate := credentials.get("certificate"):
        name = credentials.get("server_name")
        named = [("grpc.ssl_target_name_override", name)] if name else []
        trust = grpc.ssl_channel_credentials(certificate.encode())
        return grpc.secure_channel(f"dns:///{address}", trust, [*options, *named])
    if not _is_loopback(address):
        raise BadInput(
            "expected a loopback address, since the credentials have no certificate for TLS, found "
            + address
        )
    return grpc.insecure_channel(f"dns:///{address}", options)


class Connection:
    def __init__(self, credentials: Mapping[str, str]) -> None:
        self._address = credentials["address"]
        self._metadata = (("authorization", f"Bearer {credentials['token']}"),)
        self._channel = _open_channel(credentials)
        self._pool = descriptor_pool.DescriptorPool()
        try:
            with self.errors():
                for file in self._schema(CONNECT_SECONDS).file:
                    self._pool.Add(file)
                status = self._call(
                    "Status", "unary_unary", self._ref(0), "ServiceStatus", CALL_SECONDS
                )
            _programs.check_version(status.version, f"the coordinator at {self._address}")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._channel.close()

    @contextlib.contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                raise RunFailed(f"no coordinator answered at {self._address}") from error
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                _programs.check_version("", f"the coordinator at {self._address}")
            raise error_for(error.code().value[0], error.details()) from None

    def type_of(self, name: str) -> Proto:
        return message_factory.GetMessageClass(
            self._pool.FindMessageTypeByName(f"fedflock.pb.{name}")
        )

    def _ref(self, run: int) -> Proto:
        return self.type_of("RunRef")(run=run)

    def _schema(self, seconds: float) -> Proto:
        """It waits for a coordinator that is starting."""
        call = self._channel.unary_unary(f"/{SERVICE}/Schema")
        reply = call(b"", metadata=self._metadata, timeout=seconds, wait_for_ready=True)
        return descriptor_pb2.FileDescriptorSet.FromString(reply)

    def _call(
        self, name: str, kind: str, request: Proto, reply_type: str, seconds: float | None = None
    ) -> Proto:
        call = getattr(self._channel, kind)(
            f"/{SERVICE}/{name}",
            request_serializer=lambda message: message.SerializeToString(),
            response_deserializer=self.type_of(reply_type).FromString,
        )
        return call(request, metadata=self._metadata, timeout=seconds)

    def cancel(self, run: int) -> None:
        with self.errors():
            self._call("Cancel", "unary_unary", self._ref(run), "RunStatus", CALL_SECONDS)

    def drive(self, requests: Iterator[Proto]) -> Proto:
        """An iterator of the replies."""
        return self._call("Drive", "stream_stream", requests, "DriveReply")

    def watch(self, run: int, *, outlasts_restarts: bool) -> Iterator[Proto]:
        """The run's events, up to its end. After a restart, rounds may come again."""
        with self.errors():
            while True:
                try:
                    for batch in self._call("Watch", "unary_stream", self._ref(run), "RunEvents"):
                        yield from batch.events
                    return
                except grpc.RpcError as error:
                    if error.code() != grpc.StatusCode.UNAVAILABLE or not outlasts_restarts:
                        raise
                news = f"warning: lost the coordinator at {self._address}; waiting for it"
                yield self.type_of("RunEvent")(news=news)
                self._schema(RESTART_SECONDS)
