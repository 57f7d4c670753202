"""The README's chart: plain SVG with a background of its own, so that it reads on a light or a dark page."""

from html import escape

STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600; font-size: 14px } .note { fill: #59636e; font-size: 12px }
.page { fill: #fff; stroke: #d1d9e0 } .ours { fill: #0969da } .peer { fill: #818b98 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 }
  .page { fill: #0d1117; stroke: #3d444d } .ours { fill: #4493f8 } .peer { fill: #656c76 }
}
"""
MARGIN, LABELS, PANEL, BAR, TOP, ROW = 20, 210, 215, 150, 66, 26


def figure(value):
    return f"{value:,.{0 if value >= 100 else 1}f}"


def text(x, y, words, style=""):
    return f'<text x="{x:.0f}" y="{y}" class="{style}">{escape(words)}</text>'


def draw(names, ours, panels, notes):
    """A row for each name. A panel is a title, a unit and a value for each name that has one."""
    width, bottom = MARGIN + LABELS + PANEL * len(panels), TOP + ROW * len(names)
    height = bottom + 18 * len(notes) + MARGIN
    parts = [text(MARGIN, TOP + ROW * row + 13, name) for row, name in enumerate(names)]
    for column, (title, unit, values) in enumerate(panels):
        x = MARGIN + LABELS + PANEL * column
        parts += [text(x, 32, title, "title"), text(x, 50, unit, "note")]
        for row, name in enumerate(names):
            y = TOP + ROW * row
            if name not in values:
                parts.append(text(x, y + 13, "has no wait", "note"))
                continue
            length, style = (
                max(1, BAR * values[name] / max(values.values())),
                "ours" if name in ours else "peer",
            )
            parts.append(f'<rect x="{x}" y="{y}" width="{length:.1f}" height="17" rx="2" class="{style}"/>')
            parts.append(text(x + length + 6, y + 13, figure(values[name])))
    parts += [text(MARGIN, bottom + 18 * (line + 1), note, "note") for line, note in enumerate(notes)]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" role="img">',
            "<title>PauseMesh beside its peers: cycles a second, and the time to wake a waiter</title>",
            f"<style>{STYLE}</style>",
            f'<rect x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="6" class="page"/>',
            *parts,
            "</svg>\n",
        ]
    )
