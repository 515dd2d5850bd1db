"""Cards as one HTML page. It has no script and loads nothing, so it works offline and in any notebook."""

import base64
import html
import io
from collections import Counter
from collections.abc import Mapping, Sequence

from converter.errors import counted, printable
from converter.reports.preview.cards import SampleCard
from converter.reports.preview.drawing import SIDE

_MOST_BARS = 60
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = f"""
:root {{ color-scheme: light dark; --faint: #8882; --quiet: #737880; --accent: #3b74d9; }}
body {{ font: 14px/1.4 system-ui, sans-serif; margin: 24px; }}
h1 {{ font-size: 20px; margin: 0; overflow-wrap: anywhere; }}
h2 {{ font-size: 14px; margin: 0 0 6px; }}
p {{ margin: 2px 0; }}
.quiet {{ color: var(--quiet); font-weight: normal; }}
.fault {{ color: #d1392e; }}
.plots {{ display: flex; flex-wrap: wrap; gap: 16px 40px; margin: 18px 0; }}
svg {{ max-width: 100%; fill: var(--accent); }}
svg text {{ fill: var(--quiet); font-size: 11px; }}
svg circle {{ opacity: .55; }}
svg path {{ fill: none; stroke: var(--quiet); }}
main {{ display: grid; grid-template-columns: repeat(auto-fill, {SIDE}px); gap: 16px; margin-top: 14px; }}
figure {{ margin: 0; overflow-wrap: anywhere; }}
img {{ display: block; width: {SIDE}px; height: {SIDE}px; object-fit: contain; background: var(--faint);
  border-radius: 4px; margin-bottom: 4px; }}
.text {{ white-space: pre-wrap; unicode-bidi: plaintext; }}
figure .quiet {{ font-size: 12px; }}
"""


def page(
    title: str, facts: str, cards: Sequence[SampleCard], balance: Mapping[str, int], basis: str, mark: str
) -> str:
    """`basis` says what the numbers in `balance` are."""
    shown = Counter(name for card in cards for name in card.classes)
    # Classes go into attributes and styles by number, never by name.
    numbers = {name: number for number, name in enumerate(sorted(shown))}
    rules = "".join(
        f'body:has(option[value="{n}"]:checked) figure:not([data-classes~="{n}"]) {{ display: none; }}\n'
        for n in numbers.values()
    )
    choices = "".join(
        f'<option value="{n}">{_safe(name)} ({shown[name]})</option>' for name, n in numbers.items()
    )
    chooser = f'<label>Class <select><option value="all">all</option>{choices}</select></label>' * bool(shown)
    sizes = [card.size for card in cards if card.size]
    plots = _plot("Class balance", basis, _bars(balance)) if balance else ""
    plots += _plot("Image sizes", f"of the {len(sizes):,} shown", _scatter(sizes)) if sizes else ""
    figures = "\n".join(_figure(card, numbers) for card in cards)
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="{mark}">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{_safe(title)}</title><style>{_STYLE}{rules}</style></head>
<body><h1>{_safe(title)}</h1><p class="quiet">{_safe(facts)}</p>
<div class="plots">{plots}</div>{chooser}
<main>{figures}</main></body></html>
"""


def _safe(text: str) -> str:
    return html.escape("\n".join(map(printable, text.split("\n"))))


def _figure(card: SampleCard, numbers: Mapping[str, int]) -> str:
    images = ""
    for image in card.images:
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=85, subsampling=0)
        data = base64.b64encode(buffer.getvalue()).decode()
        images += f'<img alt="{_safe(card.key)}" src="data:image/jpeg;base64,{data}">'
    size = f" · {card.size[0]}×{card.size[1]}" if card.size else ""
    lines = [f"<p><b>{_safe(', '.join(card.classes))}</b></p>"] * bool(card.classes)
    lines += [f'<p class="text">{_safe(text)}</p>' for text in card.texts]
    lines += [
        f'<p><span class="quiet">{_safe(name)}</span> {_safe(text)}</p>' for name, text in card.others.items()
    ]
    lines += [f'<p class="fault">{_safe(fault)}</p>' for fault in card.faults]
    lines.append(f'<p class="quiet">{_safe(card.key)}{size}</p>')
    classes = " ".join(str(numbers[name]) for name in card.classes)
    return f'<figure data-classes="{classes}">{images}<figcaption>{"".join(lines)}</figcaption></figure>'


def _plot(title: str, basis: str, marks: str) -> str:
    return (
        f'<section><h2>{title} <span class="quiet">{_safe(basis)}</span></h2>'
        f'<svg role="img" aria-label="{title}" width="480" height="170" viewBox="0 0 480 170">'
        f'<path d="M50 5V130H478"/>{marks}</svg></section>'
    )


def _label(x: float, y: float, text: str, anchor: str = "end", turned: bool = False) -> str:
    turn = f' transform="rotate(-30 {x:.1f} {y:.1f})"' * turned
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{turn}>{_safe(text)}</text>'


def _bars(counts: Mapping[str, int]) -> str:
    """From the largest class to the smallest. Of very many, evenly spaced ranks stand for the rest."""
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    bars = min(len(ranked), _MOST_BARS)
    picked = [ranked[round(bar * (len(ranked) - 1) / max(1, bars - 1))] for bar in range(bars)]
    most, step = max(1, ranked[0][1]), 424 / bars
    marks = _label(45, 14, f"{most:,}") + _label(45, 130, "0")
    for bar, (name, count) in enumerate(picked):
        x, height = 54 + bar * step, 122 * count / most
        place = f'x="{x:.1f}" y="{130 - height:.1f}" width="{step * 0.8:.1f}" height="{height:.1f}"'
        marks += f"<rect {place}><title>{_safe(name)}: {count:,}</title></rect>"
        if bars <= 20:
            marks += _label(x + step * 0.4, 143, name[:11], "middle" if bars <= 6 else "end", bars > 6)
    if bars > 20:
        marks += _label(
            264,
            146,
            f"{counted(len(ranked), 'class', 'classes')}; the smallest has {ranked[-1][1]:,}",
            "middle",
        )
    return marks


def _scatter(sizes: Sequence[tuple[int, int]]) -> str:
    tallest, widest = (max(sides) for sides in zip(*sizes, strict=True))
    marks = _label(45, 14, f"{tallest:,}") + _label(45, 72, "height") + _label(45, 130, "0")
    marks += _label(264, 146, "width", "middle") + _label(478, 146, f"{widest:,}")
    for (height, width), count in Counter(sizes).items():
        place = f'cx="{50 + 418 * width / widest:.1f}" cy="{130 - 120 * height / tallest:.1f}"'
        radius = min(9, 2.5 + count**0.5)
        marks += f'<circle {place} r="{radius:.1f}"><title>{height}×{width}: {count}</title></circle>'
    return marks
