"""What each step works on, and the command line that chooses steps. Shared by the runners."""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq

from results import Results
from workload import files

STEPS = "W1 W2 R1 R2 R3 R4 C1 R1c R2c R3c R4c W3 W3read W4".split()  # c: after compaction
INPUT_FOLDERS = {"W1": "base", "W2": "upsert", "W3": "stitch", "W4": "small"}
CREATING = {"W1", "W3", "W4"}
WRITING = {*INPUT_FOLDERS, "C1"}
SCANNING = {"R1", "R1c", "W3read"}
LOOKING_UP = {"R3", "R3c"}
JOINING = {"R4", "R4c"}
LOOKUP_BUDGET_S = 20
LIVE_FILES = "live-files.json"  # in Tarn's warehouse: the data files that C1 left


def table_of(step: str) -> str:
    return {"W3": "stitch", "W4": "small"}.get(step[:2], "main")


def stitches(step: str) -> bool:
    return table_of(step) == "stitch"


def commits(step: str, data: Path) -> list[list[Path]]:
    """The input files of each commit of a write step."""
    paths = files(data, INPUT_FOLDERS[step])
    return [paths] if step == "W1" else [[path] for path in paths]


def lookup_keys(data: Path) -> list[tuple[str, int]]:
    rows = pq.read_table(data / "lookups.parquet").to_pylist()
    return [(row["company"], row["policy_no"]) for row in rows]


def prepare_folder(step: str, tables: Path) -> Path:
    """The folder of the step's table, emptied if the step creates that table."""
    folder = tables / table_of(step)
    if step in CREATING:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    return folder


@contextmanager
def scratch_folder(work: Path) -> Iterator[Path]:
    """A folder in the work directory that is deleted afterwards."""
    work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=work) as folder:
        yield Path(folder).resolve()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("work", type=Path)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--steps", nargs="+", choices=STEPS)
    parser.add_argument("--table-of", help="read the Paimon tables another peer wrote")
    parser.add_argument("--timeout", type=int, default=900, help="seconds per step")
    return parser


def chosen(args: argparse.Namespace, default: list[str]) -> list[str]:
    """The steps to run. Writing to another peer's tables would spoil that peer's figures."""
    if args.table_of and (not args.steps or WRITING.intersection(args.steps)):
        raise SystemExit("--table-of needs --steps, and only steps that read")
    return args.steps or default


def open_results(args: argparse.Namespace, peer: str) -> Results:
    label = f"{peer} on {args.table_of}" if args.table_of else peer
    results = Results(args.work.resolve(), args.rows, label)
    results.require_data()
    return results
