"""Runs a real valkey-server on a free loopback port."""

import subprocess

from .daemon import free_port, wait_until


class Valkey:
    def __init__(self, folder, *settings, tls=False):
        self.folder, self.port = folder, free_port()
        self.socket = f"valkey-{self.port}.socket"
        self.settings = [*(["--port", 0, "--tls-port"] if tls else ["--port"]), self.port, *settings]
        # A busy machine must not look like an outage.
        self.flags = [f"--shared-cache=valkey://127.0.0.1:{self.port}", "--shared-cache-timeout=20"]
        self.start()

    def start(self):
        log = self.folder / f"valkey-{self.port}.log"
        command = ["valkey-server", "--bind", "127.0.0.1", "--save", "", "--unixsocket", self.socket, *self.settings]
        with log.open("w") as output:
            self.process = subprocess.Popen(list(map(str, command)), cwd=self.folder, stdout=output)
        wait_until(lambda: "Ready to accept connections unix" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()

    def __call__(self, *command):
        reply = subprocess.check_output(["valkey-cli", "-e", "-s", self.socket, *map(str, command)], cwd=self.folder)
        return reply.decode().split()

    def names(self, kind):
        return self("KEYS", f"nforge:v1:{kind}:*")
