import re

import converter
from tests.readers.binary.files import convert
from tests.reports.verify.test_verify import verify
from tests.support import encode, picture, run_cli, write_files


def test_one_of_anything_is_singular(tmp_path):
    source = write_files(tmp_path / "in", {"a/0.jpg": encode(picture(0)), "a/notes.xyz": "x"})
    path = convert(source, tmp_path / "one.beton")
    reports = [
        converter.inspect(source),
        converter.audit(source),
        verify(path),
        converter.preview(path).html(),
    ]
    reports.append(run_cli("preview", path, tmp_path / "one.png").stdout)
    write_files(source, {"a/0.jpg": encode(picture(2)), "a/1.jpg": encode(picture(1)), "a/2.jpg": b""})
    text = "\n".join(map(str, [*reports, verify(path, source=source)]))
    assert not re.findall(r"\b1 (?:bad )?(?:samples|files|classes|groups)", text)
    for phrase in ("1 sample of the source is missing", "1 sample was read", "1 sample differs"):
        assert phrase in text
