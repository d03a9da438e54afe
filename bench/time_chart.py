"""An SVG chart of the upkeep workload, minute by minute."""

from chart import ACCENT, LINE, MUTED, document, number, text
from measure import Figures

PANELS = {
    "Live data files of a table": {"files": ""},
    "Resident memory, MB": {"memory_mb": ""},
    "Snapshots of a table": {"snapshots_brief": "kept 5 min", "snapshots": "kept 1 h"},
    "Disk of a table, MB": {"disk_brief_mb": "kept 5 min", "disk_mb": "kept 1 h"},
    "Commit, ms": {"commit_p50_ms": "median", "commit_p99_ms": "99th percentile"},
    "Aggregate, median ms": {"scan_p50_ms": "written", "scan_compacted_p50_ms": "fully compacted"},
}
WIDTH, HEIGHT, LEFT, PLOT_WIDTH, PLOT_HEIGHT = 400, 160, 48, 240, 100


def _panel(x: int, y: int, title: str, lines: dict[str, str], samples: list[Figures]) -> list[str]:
    most, left, top = (
        max(sample[key] for sample in samples for key in lines),
        x + LEFT,
        y + LINE + 8,
    )
    bottom, end = top + PLOT_HEIGHT, ' text-anchor="end"'
    parts = [
        text(x, y, title, ' font-weight="bold" font-size="13"'),
        f'<path d="M{left} {top}V{bottom}h{PLOT_WIDTH}" fill="none" stroke="{MUTED}"/>',
        text(left - 6, top - 9, number(most), end),
        text(left - 6, bottom - 9, "0", end),
        text(left + PLOT_WIDTH, bottom + 2, f"{len(samples)} min", end),
    ]
    for (key, label), colour in zip(lines.items(), (ACCENT, MUTED), strict=False):
        heights = [bottom - PLOT_HEIGHT * sample[key] / most for sample in samples]
        step = PLOT_WIDTH / len(samples)
        points = " ".join(
            f"{left + n * step:.1f},{height:.1f}" for n, height in enumerate(heights, 1)
        )
        parts.append(
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
        )
        parts += [text(left + PLOT_WIDTH + 6, heights[-1] - 9, label, f' fill="{colour}"')] * bool(
            label
        )
    return parts


def svg(samples: list[Figures]) -> str:
    parts = []
    for place, (title, lines) in enumerate(PANELS.items()):
        parts += _panel(8 + place % 2 * WIDTH, 4 + place // 2 * HEIGHT, title, lines, samples)
    return document("Tables under continuous upserts", 2 * WIDTH, len(PANELS) // 2 * HEIGHT, parts)
