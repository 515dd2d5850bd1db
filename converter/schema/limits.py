"""What converter refuses, so that a damaged or hostile file cannot exhaust a machine."""

MAX_PIXELS = 1 << 28
"""Pixels in one image: 268 million, more than any phone or medium-format camera makes."""

MAX_SIDE = 65_500
"""Pixels along one side: JPEG's limit, just below that of a `.beton`."""

MAX_SAMPLE_BYTES = 1 << 30
"""Bytes in one sample, read or stored."""

MAX_FIELDS = 4096

MAX_NESTING = 64
"""Depth of a JSON value or an Arrow type."""

MAX_YAML_REPEATS = 1 << 22
"""Characters that the aliases of a YAML file repeat."""

MAX_TEXT_RATIO, SMALL_TEXT_BYTES = 200, 1 << 22
"""How many times its packed size a text in a zip may be, unless it is small."""

MAX_BLANK_BYTES = 1 << 20
"""Blank lines in a row, in a text file."""

MAX_DIMENSIONS = 32
"""Axes of an array: what a `.beton` can describe."""

MAX_MANIFEST_BYTES = 1 << 28
"""Bytes of JSON in a manifest or plan; ten million class names fit."""
