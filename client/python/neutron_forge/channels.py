"""Connections to the daemons behind an address."""

import contextlib
import threading
import weakref
from collections.abc import Iterator

import grpc

from .errors import ForgeError

_ANY_ONE = '{"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": true}}]}'
_IN_TURN = '{"loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": ""}}'
_SETTINGS: list[tuple[str, int | str]] = [
    ("grpc.enable_retries", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.keepalive_time_ms", 20_000),
    # A new channel then looks the name up and connects anew.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
]


class Channels:
    def __init__(
        self, address: str, credentials: grpc.ChannelCredentials | None = None, tls_name: str | None = None
    ) -> None:
        self._address, self._credentials = address, credentials
        self._settings = _SETTINGS + ([("grpc.ssl_target_name_override", tls_name)] if tls_name else [])
        self._lock, self._is_closed = threading.RLock(), False
        self._shared: grpc.Channel | None = None
        self._open: weakref.WeakSet[grpc.Channel] = weakref.WeakSet()

    def _connect(self, policy: str) -> grpc.Channel:
        settings = [*self._settings, ("grpc.service_config", policy)]
        with self._lock:
            if self._is_closed:
                raise ForgeError("the client is closed")
            if self._credentials:
                channel = grpc.secure_channel(self._address, self._credentials, settings)
            else:
                channel = grpc.insecure_channel(self._address, settings)
            self._open.add(channel)
        return channel

    def any_one(self) -> grpc.Channel:
        """To one at random, for one `with` block."""
        return self._connect(_ANY_ONE)

    @contextlib.contextmanager
    def in_turn(self) -> Iterator[grpc.Channel]:
        """To the healthy ones in turn."""
        with self._lock:
            channel = self._shared = self._shared or self._connect(_IN_TURN)
        try:
            yield channel
        except grpc.RpcError as error:
            # Behind a load balancer, only a new connection reaches another daemon. Other threads' calls keep the old.
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                self._shared = None
            raise

    def close(self) -> None:
        with self._lock:
            self._is_closed, self._shared = True, None
            for channel in self._open:
                channel.close()
