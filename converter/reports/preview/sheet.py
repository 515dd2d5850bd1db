"""Cards as one PNG contact sheet."""

import io
import math
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from converter.errors import printable
from converter.reports.preview.cards import SIDE, Card

_GAP, _LINE, _LINES = 12, 16, 3


def contact_sheet(title: str, cards: Sequence[Card], mark: str) -> bytes:
    columns = max(1, min(len(cards), math.ceil(math.sqrt(len(cards) * 1.6))))
    picture = SIDE if any(card.images for card in cards) else 0
    step_across, step_down = SIDE + _GAP, picture + _LINES * _LINE + _GAP + 4
    top = 2 * _GAP + _LINE
    sheet = Image.new(
        "RGB", (_GAP + columns * step_across, top + -(-len(cards) // columns) * step_down), "white"
    )
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)

    def write(x: int, y: int, text: str, colour: str, width: int) -> None:
        text = printable(" ".join(text.split()))[: width // 3]
        while pen.textlength(text, font) > width:
            text = text[:-2] + "…"
        pen.text((x, y), text, colour, font)

    write(_GAP, _GAP, title, "black", sheet.width - 2 * _GAP)
    for number, card in enumerate(cards):
        x, y = _GAP + number % columns * step_across, top + number // columns * step_down
        for image in card.images[:1]:
            pen.rectangle((x, y, x + SIDE - 1, y + SIDE - 1), "#f0f1f3")
            sheet.paste(image, (x + (SIDE - image.width) // 2, y + (SIDE - image.height) // 2))
        lines = [(fault, "#b3261e") for fault in card.faults]
        lines += [(text, "black") for text in filter(None, [", ".join(card.classes), *card.texts])]
        lines += [(f"{name}: {value}", "black") for name, value in card.others.items()]
        for line, (text, colour) in enumerate([*lines[: _LINES - 1], (card.key, "#666666")]):
            write(x, y + picture + 4 + line * _LINE, text, colour, SIDE)

    buffer, facts = io.BytesIO(), PngImagePlugin.PngInfo()
    facts.add_text("Software", mark)
    sheet.save(buffer, "PNG", pnginfo=facts)
    return buffer.getvalue()
