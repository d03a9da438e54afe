"""The speed targets, each worked out from the results of Tarn and of its peers."""

from collections.abc import Iterator
from dataclasses import dataclass

from measure import Figures
from results import failed
from shape_data import SHAPES

PAIMON_PEERS = ["java", "java-write-only", "paimon-rust", "pypaimon"]
NOT_RUN = "not run"
UNITS = {"wall_s": "s", "p50_ms": "ms", "disk_mb": "MB", "ns_per_row": "ns a row"}
# A write has no answer of its own: it is right if this step, which reads what it wrote, is.
READ_BY = {"W1": "R1", "W2": "R1", "C1": "R1c", "W3": "W3read"}


@dataclass(frozen=True)
class Figure:
    source: str
    value: float | None = None
    problem: str = ""  # why there is no value


@dataclass(frozen=True)
class Target:
    """Tarn's figure over the reference is at most `limit`; if `strict`, below it."""

    name: str
    unit: str
    tarn: Figure
    reference: Figure
    limit: float
    strict: bool = False

    @property
    def ratio(self) -> float | None:
        if self.tarn.value is None or not self.reference.value:
            return None
        return self.tarn.value / self.reference.value

    @property
    def met(self) -> bool | None:
        if self.ratio is None:
            return None
        return self.ratio < self.limit if self.strict else self.ratio <= self.limit


class Latest:
    """The last run of each step, so that a figure of an older build never stands for a newer."""

    def __init__(self, lines: list[Figures]) -> None:
        self.lines = {(line["peer"], line["rows"], line["step"]): line for line in lines}

    def largest(self, step: str) -> int:
        """The most rows with which Tarn ran the step."""
        return max((rows for p, rows, s in self.lines if (p, s) == ("tarn", step)), default=0)

    def figure(self, peer: str, rows: int, step: str, field: str = "wall_s") -> Figure:
        line = self.lines.get((peer, rows, step))
        if line is None:
            return Figure(peer, problem=NOT_RUN)
        reading = self.lines.get((peer, rows, READ_BY.get(step)), {})
        if failed(line) or reading.get("correct") is False:
            return Figure(peer, problem="failed" if "error" in line else "wrong answer")
        return Figure(peer, line[field])

    def best(self, peers: list[str], rows: int, step: str, field: str) -> Figure:
        figures = [self.figure(peer, rows, step, field) for peer in peers]
        measured = [figure for figure in figures if figure.value is not None]
        return min(measured, key=lambda figure: figure.value or 0, default=figures[0])

    def compare(
        self,
        name: str,
        rows: int,
        step: str,
        peers: list[str],
        limit: float,
        field: str = "wall_s",
        tarn: str = "tarn",
        strict: bool = False,
    ) -> Target:
        ours, theirs = self.figure(tarn, rows, step, field), self.best(peers, rows, step, field)
        return Target(name, UNITS[field], ours, theirs, limit, strict)


def _policies(latest: Latest, rows: int) -> Iterator[Target]:
    compare, floor, write_only = latest.compare, ["floor"], "tarn-write-only"
    yield compare("W1 load", rows, "W1", floor, 1.5)
    yield compare("W2 upserts, write-only", rows, "W2", floor, 1.5, tarn=write_only)
    yield compare("W2 upserts, with compaction", rows, "W2", ["java"], 1 / 4)
    yield compare("W3 stitch, write", rows, "W3", floor, 2)
    yield compare("W3 stitch, read", rows, "W3read", PAIMON_PEERS, 1 / 4)
    yield compare("W4 small commit, median", rows, "W4", PAIMON_PEERS, 1 / 5, "p50_ms")
    yield compare("R1 merged scan", rows, "R1", floor, 1.5)
    yield compare("R1 merged scan", rows, "R1", ["java", "java-write-only"], 1, strict=True)
    for step, name in ("R2", "aggregate"), ("R4", "join"):
        yield compare(f"{step} merged {name}", rows, step, PAIMON_PEERS, 1 / 4)
        yield compare(f"{step}c {name} after compaction", rows, f"{step}c", ["duckdb-on-tarn"], 1.5)
    yield compare("R3 look-up, median", rows, "R3", ["duckdb"], 1 / 10, "p50_ms")
    yield compare("R3 look-up, median", rows, "R3", ["paimon-rust"], 1 / 50, "p50_ms")

    read, written = (latest.figure("floor", rows, step).value for step in ("R1", "W1"))
    source = "floor R1 + W1"
    both = Figure(source, read + written) if read and written else Figure(source, problem=NOT_RUN)
    yield Target("C1 full compaction", "s", latest.figure("tarn", rows, "C1"), both, 1.3)

    for step in "W1", "W2", "C1", "W3", "W4":
        yield compare(f"Disk after {step}", rows, step, PAIMON_PEERS, 1.1, "disk_mb")
    yield compare("Disk after W2, write-only", rows, "W2", PAIMON_PEERS, 1.1, "disk_mb", write_only)


def _other_workloads(latest: Latest) -> Iterator[Target]:
    rows = latest.largest("debezium")
    yield latest.compare(f"Debezium JSON, {rows:,} rows", rows, "debezium", ["duckdb"], 1.5)
    for shape in SHAPES:
        rows = latest.largest(f"{shape}-write")
        for part, limit in ("write", 1 / 1.5), ("read", 1 / 2):
            name = f"{shape} {part}, {rows:,} rows"
            yield latest.compare(name, rows, f"{shape}-{part}", ["paimon-rust"], limit)


def _against_itself(latest: Latest, rows: int) -> Iterator[Target]:
    def own(source: str, rows: int, step: str, field: str) -> Figure:
        figure = latest.figure("tarn", rows, step, field)
        return Figure(source, figure.value, figure.problem)

    size = latest.largest("unsorted-load")
    for curve in "zorder", "hilbert":
        for column in "a", "b":
            after = own("tarn", size, f"{curve}-filter-{column}", "p50_ms")
            before = own("unsorted", size, f"unsorted-filter-{column}", "p50_ms")
            name = f"Filter on {column} after {curve}, {size:,} rows"
            yield Target(name, "ms", after, before, 1 / 10)
    for step in "load", "upsert", "scan", "compact":
        large = own("tarn", rows * 10, f"scale-{step}", "ns_per_row")
        small = own(f"at {rows:,} rows", rows, f"scale-{step}", "ns_per_row")
        yield Target(f"Scale: {step}, {rows * 10:,} rows", UNITS["ns_per_row"], large, small, 1.3)


def targets(latest: Latest, rows: int) -> list[Target]:
    return [*_policies(latest, rows), *_other_workloads(latest), *_against_itself(latest, rows)]
