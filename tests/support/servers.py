"""Real PostgreSQL, PgBouncer and Redis servers on loopback, which can be stopped and restarted."""

import os
import shutil
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path

from tests.support.app import wait_until

INSTALL_HINT = "Run: sudo apt-get install postgresql pgbouncer redis-server"


def find_program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    directories = [*map(str, debian), os.environ["PATH"], "/usr/sbin"]
    if (path := shutil.which(name, path=os.pathsep.join(directories))) is None:
        raise RuntimeError(f"{name} is not installed. {INSTALL_HINT}")
    return path


class Server:
    user = None

    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.directory = tempfile.mkdtemp(prefix="evalr-")
        if os.geteuid() == 0:  # PostgreSQL and PgBouncer refuse to run as root
            self.user = "postgres"
            shutil.chown(self.directory, self.user)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def run(self, *command):
        process = subprocess.run(
            command, cwd=self.directory, user=self.user, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stdout + process.stderr


class Postgres(Server):
    def __init__(self):
        super().__init__()
        self.run(
            find_program("initdb"), "-D", "data", "-U", "evalr", "-A", "trust", "-E", "UTF8", "-N"
        )
        self._numbers = count()

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.directory}"
        self.run(find_program("pg_ctl"), "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def stop(self):
        """Simulate a crash: no checkpoint, and client connections are dropped."""
        self.run(find_program("pg_ctl"), "-D", "data", "-m", "immediate", "-w", "stop")

    def new_database(self):
        name = f"test_{next(self._numbers)}"
        self.run(
            find_program("createdb"), "-h", "127.0.0.1", "-p", str(self.port), "-U", "evalr", name
        )
        return f"postgresql://evalr@127.0.0.1:{self.port}/{name}"


class ForegroundServer(Server):
    """A server that runs as a child process, started with `build_command`."""

    def start(self):
        self._process = subprocess.Popen(
            self.build_command(), cwd=self.directory, user=self.user, stdout=subprocess.DEVNULL
        )
        wait_until(self._is_listening)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Redis(ForegroundServer):
    """It saves nothing, so a restart loses every task."""

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def build_command(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        return [find_program("redis-server"), *options]


class PgBouncer(ForegroundServer):
    """A transaction-mode pooler that rotates its clients over two server connections."""

    def __init__(self, postgres):
        super().__init__()
        Path(self.directory, "users.txt").write_text('"evalr" ""\n')
        Path(self.directory, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = trust\nauth_file = users.txt\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nmin_pool_size = 2\n"
            "server_round_robin = 1\n"
        )
        if self._get_version() >= (1, 21):  # later versions can emulate prepared statements
            with Path(self.directory, "pgbouncer.ini").open("a") as file:
                file.write("max_prepared_statements = 0\n")

    def build_command(self):
        return [find_program("pgbouncer"), "--quiet", "pgbouncer.ini"]

    def _get_version(self):
        output = subprocess.check_output([find_program("pgbouncer"), "--version"], text=True)
        return tuple(map(int, output.split()[1].split(".")[:2]))
