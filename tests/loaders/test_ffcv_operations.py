"""Users' own operations in `ffcv.loader`, errors inside its pipeline, and the end of its thread."""

import subprocess
import sys
import threading
from types import ModuleType

import numpy as np
import pytest

from converter import SampleError, UsageError
from converter.loaders import ffcv
from tests.loaders.data import as_pixels, convert, numbers, unbatched
from tests.support import encode, picture

pytestmark = pytest.mark.ffcv


def test_own_operations(every_beton):
    import torch
    from ffcv.transforms import Cutout

    operations = {
        "image": [Cutout(20, fill=(255, 0, 0)), ffcv.BorderPad(24), torch.nn.AvgPool2d(2)],
        "label": [lambda labels: labels + 10],
    }
    loader = ffcv.loader(
        every_beton, 4, size=20, fields=["image", "label"], operations=operations, num_workers=1
    )
    expected = np.zeros((12, 12, 3))
    expected[1:11, 1:11, 0] = 255
    for n, row in enumerate(unbatched(loader, ["image", "label"])):
        assert np.allclose(as_pixels(row["image"]), expected)
        assert row["label"] == n % 3 + 10


def pipeline_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("converter-loader")}


@pytest.mark.timeout(120)
@pytest.mark.parametrize(("raised", "seen"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
def test_an_operations_error_reaches_the_caller(every_beton, raised, seen):
    def fail_late(numbers):
        if numbers[0] == 2**40 + 8:
            raise raised
        return numbers

    loader = ffcv.loader(every_beton, 1, fields=["number"], operations={"number": [fail_late]})
    for _ in range(2):
        batches = iter(loader)
        assert numbers(next(batches) for _ in range(8)) == list(range(8))
        with pytest.raises(seen):
            next(batches)
        assert list(batches) == []


@pytest.mark.timeout(120)
@pytest.mark.parametrize("os_cache", [True, False])
def test_leaving_a_loop_ends_its_thread(every_beton, os_cache):
    before = pipeline_threads()
    loader = ffcv.loader(every_beton, 1, size=8, os_cache=os_cache)
    for _ in loader:
        assert pipeline_threads() - before
        break
    assert not pipeline_threads() - before
    assert len(list(loader)) == 11


@pytest.mark.timeout(200)
def test_a_damaged_image_is_named_and_never_replaced_by_another(tmp_path):
    from ffcv import Loader

    from tests.support import write_files

    files = {f"{n}.jpg": encode(picture(n)) for n in range(4)}
    path = convert(write_files(tmp_path / "in", files), tmp_path / "a.beton")
    whole = path.read_bytes()
    for damaged in (b"\x89PNG" + files["2.jpg"][4:], files["2.jpg"][:-200] + b"\xff" * 200):
        path.write_bytes(whole.replace(files["2.jpg"], damaged))
        with pytest.raises(SampleError, match=r"'2\.jpg': it is damaged"):
            list(ffcv.loader(path, 1, size=16))
    with pytest.raises(SampleError, match=r"2\.jpg"):
        list(Loader(str(path), 1, num_workers=1, pipelines=ffcv.pipelines(path, size=16)))
    with pytest.raises(SampleError, match="#2"):
        list(Loader(str(path), 1, num_workers=1, pipelines={"image": [ffcv.PadDecoder(16)]}))


@pytest.mark.timeout(120)
def test_operations_that_would_hang_or_mislead_are_refused(every_beton):
    from ffcv import transforms

    normalize = transforms.NormalizeImage(np.zeros(3), np.ones(3), np.float32)
    for operations, fields, message in [
        ([transforms.ToTensor(), normalize], ["image"], "compiled NormalizeImage after"),
        ([normalize], ["image"], "must give uint8"),
        ([transforms.ToTensor(), ffcv.BorderPad(9)], ["image"], "before NormalizeImage"),
        ([transforms.RandomHorizontalFlip()], ["image", "mask"], "'mask' cannot follow"),
        ([abs, normalize], ["image"], "FFCV operations first"),
    ]:
        with pytest.raises(UsageError, match=message):
            ffcv.loader(every_beton, 2, size=8, fields=fields, operations=operations)


def test_each_view_has_its_own_operations(every_beton):
    from ffcv.transforms import Cutout

    views = [{}, {"operations": [lambda images: images + 1]}, {"operations": None}]
    operations = [Cutout(20, fill=(255, 0, 0))]
    loader = ffcv.loader(
        every_beton, 4, 20, "crop", fields=["image"], views=views, operations=operations, num_workers=1
    )
    ((red, raised, plain),) = next(iter(loader))
    assert red.mean((0, 2, 3)).tolist() == [1, 0, 0]
    assert np.allclose(raised, plain + 1)
    assert plain[:, 1].min() > 0


OPERATIONS_IN_A_NEW_PROCESS = """
import sys
from converter.loaders import ffcv
from converter.loaders._ffcv import compiling
from ffcv.transforms import Cutout

for fill in map(int, sys.argv[2:]):
    options = {"fields": ["image"], "dtype": "uint8", "operations": [Cutout(4, (fill,) * 3)]}
    loader = ffcv.loader(sys.argv[1], 2, 4, num_workers=1, **options)
    assert (next(iter(loader))[0] == fill).all()
print([len(code.stats.cache_misses) for code in compiling._loaded.values()])
unfinished = iter(loader)
"""


def test_operations_are_compiled_once_and_never_mistaken_for_each_other(every_beton):
    from ffcv.transforms import Cutout

    for fill in (1, 2):
        options = {"fields": ["image"], "dtype": "uint8", "operations": [Cutout(4, (fill,) * 3)]}
        list(ffcv.loader(every_beton, 2, 4, num_workers=1, **options))
    command = [sys.executable, "-c", OPERATIONS_IN_A_NEW_PROCESS, every_beton, "1", "2", "1"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == "[0, 0]\n"
    assert "Traceback" not in done.stderr


SETTINGS = ModuleType("settings")


def test_an_operation_that_reads_the_users_other_code_is_compiled_anew(every_beton):
    from ffcv.pipeline.operation import Operation

    class Fill(Operation):
        def declare_state_and_memory(self, previous_state):
            return previous_state, None

        def generate_code(self):
            def fill(images, _):
                images[0, 0, 0, 0] = SETTINGS.fill
                return images

            return fill

    for SETTINGS.fill in (1, 2):
        loader = ffcv.loader(every_beton, 1, 4, fields=["image"], dtype="uint8", operations=[Fill()])
        assert next(iter(loader))[0][0, 0, 0, 0] == SETTINGS.fill
