"""Finds the programs that the tests run, and waits for things."""

import contextlib
import functools
import json
import os
import socket
import subprocess
import time
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target"))
TARN = Path(os.environ.get("TARN_BINARY", TARGET / "debug/tarn")).resolve()
# It only ends a test that would hang.
PATIENCE = int(os.environ.get("TARN_TEST_PATIENCE", 90))


@functools.cache
def install(script, name):
    return subprocess.run(["bash", CHECKOUT / "scripts" / script, name], capture_output=True, text=True)


def installed(script, name):
    outcome = install(script, name)
    if outcome.returncode != 0:
        give_up = pytest.fail if "CI" in os.environ else pytest.skip
        give_up(f"{name} cannot be installed: {outcome.stderr}")
    return outcome.stdout.strip()


def tool(name):
    return Path(installed("test-tool.sh", name))


def java(class_path, source, *arguments):
    command = [
        "java",
        "-ea",
        "-XX:TieredStopAtLevel=1",
        "-cp",
        class_path,
        HERE / "java" / source,
        *arguments,
    ]
    ran = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C.UTF-8"})
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


@contextlib.contextmanager
def running(command, **options):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def certificate(folder):
    """Makes key.pem and certificate.pem for 127.0.0.1, and returns the second."""
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem"
    command += " -out certificate.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "certificate.pem"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(look, seconds=PATIENCE):
    """The first value that is true."""
    deadline = time.monotonic() + seconds
    while not (value := look()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.05)
    return value


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def shared(name):
    """Outside data, which is read in place."""
    path = Path(os.environ.get("TARN_SHARED", CHECKOUT.parent / "shared")) / name
    if not path.exists():
        (pytest.fail if "CI" in os.environ else pytest.skip)(f"{path} is missing")
    return path


def paimon(table, *requests):
    """Java Paimon's answers to the requests of tests/java/README.md."""
    command = ["java", "-XX:TieredStopAtLevel=1", "-cp", installed("java-paimon.sh", "2.1.0"), "PaimonTool"]
    lines = "".join(json.dumps({"table": str(table)} | request) + "\n" for request in requests)
    ran = subprocess.run(command, input=lines, capture_output=True, text=True)
    answers = [json.loads(line) for line in ran.stdout.splitlines()]
    assert len(answers) == len(requests) and all(answer["ok"] for answer in answers), ran.stdout + ran.stderr
    return answers
