"""Cards as one PNG contact sheet."""

import io
import math
from collections.abc import Sequence

from PIL import Image, ImageDraw, PngImagePlugin

from converter.reports.preview.cards import SampleCard
from converter.reports.preview.drawing import SIDE
from converter.reports.preview.lettering import Lettering

_GAP, _LINE, _LINES, _FAULT_LINES = 12, 16, 3, 12


def contact_sheet(title: str, cards: Sequence[SampleCard], mark: str) -> bytes:
    columns = max(1, min(len(cards), math.ceil(math.sqrt(len(cards) * 1.6))))
    picture = SIDE if any(card.images for card in cards) else 0
    lettering = Lettering(12)
    captions = [_caption(card, lettering) for card in cards]
    tops = [2 * _GAP + _LINE]
    for start in range(0, len(cards), columns):
        lines = max(_LINES, *map(len, captions[start : start + columns]))
        tops.append(tops[-1] + picture + lines * _LINE + _GAP + 4)
    sheet = Image.new("RGB", (_GAP + columns * (SIDE + _GAP), tops[-1]), "white")
    pen = ImageDraw.Draw(sheet)

    pen.text((_GAP, _GAP), lettering.lines(title, sheet.width - 2 * _GAP)[0], "black", lettering.font)
    for number, (card, caption) in enumerate(zip(cards, captions, strict=True)):
        x, y = _GAP + number % columns * (SIDE + _GAP), tops[number // columns]
        if picture:
            pen.rectangle((x, y, x + SIDE - 1, y + SIDE - 1), "#f0f1f3")
        for image in card.images[:1]:
            sheet.paste(image, (x + (SIDE - image.width) // 2, y + (SIDE - image.height) // 2))
        for line, (text, colour) in enumerate(caption):
            pen.text((x, y + picture + 4 + line * _LINE), text, colour, lettering.font)

    buffer, facts = io.BytesIO(), PngImagePlugin.PngInfo()
    facts.add_text("Software", mark)
    sheet.save(buffer, "PNG", pnginfo=facts)
    return buffer.getvalue()


def _caption(card: SampleCard, lettering: Lettering) -> list[tuple[str, str]]:
    """Lines with their colours. Only a fault gets several, since its remedy comes at the end."""
    faults = [line for fault in card.faults[:_LINES] for line in lettering.lines(fault, SIDE, _FAULT_LINES)]
    texts = [*filter(None, [", ".join(card.classes), *card.texts])]
    texts += [f"{name}: {value}" for name, value in card.others.items()]
    return [
        *((line, "#b3261e") for line in faults),
        *((lettering.lines(text, SIDE)[0], "black") for text in texts[: _LINES - 1]),
        (lettering.lines(card.key, SIDE)[0], "#666666"),
    ]
