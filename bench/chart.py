"""An SVG chart of Tarn beside its peers: a panel of bars for each step."""

from html import escape

from targets import UNITS, Figure, Latest

PANELS = [
    ("W1", "Load", "wall_s"),
    ("W2", "Upserts", "wall_s"),
    ("W3", "Stitch", "wall_s"),
    ("R1", "Merged scan", "wall_s"),
    ("R2", "Merged aggregate", "wall_s"),
    ("R4", "Merged join", "wall_s"),
    ("W3read", "Stitched scan", "wall_s"),
    ("C1", "Full compaction", "wall_s"),
    ("W4", "Small commit, median", "p50_ms"),
    ("R3", "Look-up, median", "p50_ms"),
]
PEERS = {
    "tarn": "Tarn",
    "paimon-rust": "paimon-rust",
    "java": "Java Paimon",
    "delta": "Delta",
    "duckdb": "DuckDB",
    "floor": "Plain Parquet",
}
# A page's theme need not be the system's, so the colours are mid-tones that suit white and black.
INK, ACCENT, MUTED = "#767d86", "#1f7fdc", "#8b949e"
PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, LINE = 400, 100, 220, 18


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 13:.0f}"{attributes}>{escape(words)}</text>'


def _panel(x: int, y: int, title: str, unit: str, figures: list[Figure]) -> list[str]:
    parts = [text(x, y, title, ' font-weight="bold" font-size="13"')]
    longest = max(figure.value or 0 for figure in figures) or 1
    for line, figure in enumerate(figures, 1):
        top, left, ours = y + line * LINE, x + LABEL_WIDTH, figure.source == "tarn"
        style = f' fill="{ACCENT}" font-weight="bold"' if ours else ""
        parts.append(text(left - 8, top, PEERS[figure.source], f' text-anchor="end"{style}'))
        if figure.value is None:
            parts.append(text(left, top, figure.problem, style))
            continue
        width, fill = max(1, figure.value / longest * BAR_WIDTH), ACCENT if ours else MUTED
        parts += [
            f'<rect x="{left}" y="{top + 3}" width="{width:.1f}" height="12" fill="{fill}"/>',
            text(left + width + 6, top, f"{number(figure.value)} {unit}", style),
        ]
    return parts


def svg(latest: Latest, rows: int) -> str:
    ran = {peer for peer, size, _ in latest.lines if size == rows}
    peers = [peer for peer in PEERS if peer == "tarn" or peer in ran]
    caption = f"{rows:,} rows. Shorter is faster, and each panel has its own scale."
    parts, panel_height = [text(8, 4, caption)], (len(peers) + 2) * LINE
    for place, (step, title, field) in enumerate(PANELS):
        x, y = 8 + place % 2 * PANEL_WIDTH, 2 * LINE + place // 2 * panel_height
        figures = [latest.figure(peer, rows, step, field) for peer in peers]
        parts += _panel(x, y, f"{step}: {title}", UNITS[field], figures)
    width, height = 2 * PANEL_WIDTH, 2 * LINE + (len(PANELS) + 1) // 2 * panel_height
    return document("Tarn beside its peers", width, height, parts)


def document(title: str, width: int, height: int, parts: list[str]) -> str:
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="{INK}">'
    )
    return "\n".join([opening, f"<title>{title}</title>", *parts, "</svg>\n"])
