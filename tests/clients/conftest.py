"""Tarn's server, and the real servers that it works with, all on loopback."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pyarrow.fs
import pymysql
import pytest
import requests

from server import Server, environment
from tools import eventually, free_port, listens, tool

os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}


@pytest.fixture
def serve(tmp_path):
    servers = []

    def start(*flags, **settings):
        servers.append(Server(tmp_path, *flags, **settings))
        return servers[-1].start()

    yield start
    for server in servers:
        server.kill()


@pytest.fixture
def server(serve):
    return serve()


@contextlib.contextmanager
def running(command, stop=signal.SIGKILL, **options):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        process.send_signal(stop)
        process.wait()


def new_name():
    return f"t{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def postgres():
    """Gives the URL of a new database at each call."""
    programs, port = tool("postgres") / "bin", free_port()
    with tempfile.TemporaryDirectory() as folder:
        # It refuses to run as root.
        options = {"cwd": folder} | ({"user": "nobody"} if os.geteuid() == 0 else {})
        if "user" in options:
            shutil.chown(folder, "nobody")
        setup = [
            programs / "initdb",
            "-D",
            "data",
            "-U",
            "postgres",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        ]
        subprocess.run(setup, check=True, capture_output=True, **options)
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        url = f"postgres://postgres:hidden@127.0.0.1:{port}"

        def connect():
            with contextlib.suppress(psycopg.OperationalError):
                return psycopg.connect(url, autocommit=True)

        def new_database():
            admin.execute(f"CREATE DATABASE {(name := new_name())}")
            return f"{url}/{name}"

        with running(command, signal.SIGINT, **options), eventually(connect) as admin:
            yield new_database


@pytest.fixture(scope="session")
def mysql():
    """Gives the URL of a new database at each call."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        command = [tool("mysql") / "bin/mysqld", "--no-defaults", f"--datadir={folder}/data"]
        command += ["--user=root"] if os.geteuid() == 0 else []
        subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
        command += [f"--socket={folder}/s", "--bind-address=127.0.0.1", f"--port={port}", "--mysqlx=OFF"]

        def new_database():
            with pymysql.connect(host="127.0.0.1", port=port, user="root") as admin:
                admin.cursor().execute(f"CREATE DATABASE {(name := new_name())}")
            return f"mysql://root@127.0.0.1:{port}/{name}"

        with running(command):
            eventually(lambda: listens(port))
            yield new_database


class Minio:
    def __init__(self, port):
        self.port = port
        self.files = pyarrow.fs.S3FileSystem(
            access_key="testkey",
            secret_key="testsecret",
            region="us-east-1",
            endpoint_override=f"http://127.0.0.1:{port}",
            allow_bucket_creation=True,
        )

    def new_bucket(self):
        self.files.create_dir(name := new_name())
        return name

    def keys(self, prefix):
        found = self.files.get_file_info(
            pyarrow.fs.FileSelector(prefix, recursive=True, allow_not_found=True)
        )
        return sorted(info.path.removeprefix(prefix + "/") for info in found if info.is_file)

    def variables(self, port=None):
        endpoint = f"http://127.0.0.1:{port or self.port}"
        return {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "testkey",
            "AWS_SECRET_ACCESS_KEY": "testsecret",
            "OSS_ENDPOINT": endpoint,
            "OSS_ACCESS_KEY_ID": "testkey",
            "OSS_ACCESS_KEY_SECRET": "testsecret",
        }


@pytest.fixture(scope="session")
def minio():
    port = free_port()
    variables = {"MINIO_ROOT_USER": "testkey", "MINIO_ROOT_PASSWORD": "testsecret"}
    variables |= {"MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off"}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [tool("minio") / "bin/minio", "server", "--address", f"127.0.0.1:{port}"]
        with running(
            [*command, "--certs-dir", folder / "certs", folder / "data"], env=environment(variables)
        ):
            health = f"http://127.0.0.1:{port}/minio/health/cluster"
            eventually(lambda: listens(port) and requests.get(health, timeout=30).ok)
            yield Minio(port)
