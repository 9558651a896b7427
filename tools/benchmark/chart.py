"""Draws speed-ups as a bar chart in SVG."""

from html import escape

LABEL_WIDTH, BAR_WIDTH, MARGIN, ROW = 380, 340, 50, 22


def draw_chart(title: str, speedups: dict[str, float]) -> str:
    scale = BAR_WIDTH / max(2.0, *speedups.values())
    width, bottom = LABEL_WIDTH + BAR_WIDTH + MARGIN, (len(speedups) + 2) * ROW

    def text(x: float, y: int, anchor: str, words: str) -> str:
        return (
            f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'
        )

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}"'
        f' height="{bottom + ROW}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(width / 2, ROW, "middle", title),
    ]
    for row, (label, speedup) in enumerate(speedups.items(), start=2):
        top, length = row * ROW, speedup * scale
        colour = "#3572a5" if speedup >= 1 else "#c8553d"
        parts += [
            text(LABEL_WIDTH - 8, top + 13, "end", label),
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{length:.0f}"'
            f' height="{ROW - 5}" fill="{colour}"/>',
            text(width - 8, top + 13, "end", f"{speedup:.2f}x"),
        ]
    parity = LABEL_WIDTH + scale
    parts += [
        f'<path d="M{parity:.0f} {2 * ROW - 4}V{bottom}" stroke="black"'
        ' stroke-dasharray="4"/>',
        text(parity, bottom + 14, "middle", "ONNX Runtime"),
        "</svg>\n",
    ]
    return "\n".join(parts)
