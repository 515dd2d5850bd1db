"""Ways to shrink a JPEG, beside ours. Each takes its bytes and a (width, height), and gives a new JPEG."""

import ctypes
import ctypes.util
import io
import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import simplejpeg
from cykooz_resizer import CropBox, FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer
from PIL import Image

Size = tuple[int, int]
Method = Callable[[bytes, Size], bytes]

QUALITY = 90
_KINDS = {1: PixelType.U8, 3: PixelType.U8x3, 4: PixelType.U8x4}
_RESIZER = Resizer()


def _decode(
    data: bytes,
    size: Size,
    eighths: tuple[int, ...] = (1, 2, 4),
    enough: float = 1.0,
    colours: str = "RGB",
    fast: bool = True,
) -> tuple[Any, tuple[float, float]]:
    """Pixels at the first of `eighths` that gives `enough` of `size`, and the picture's extent in them."""
    height, width = simplejpeg.decode_jpeg_header(data)[:2]
    scale = next((n / 8 for n in eighths if min(width / size[0], height / size[1]) * n / 8 >= enough), 1)
    least = {"min_height": np.ceil(height * scale), "min_width": np.ceil(width * scale)}
    return simplejpeg.decode_jpeg(data, colours, fastdct=fast, **least), (width * scale, height * scale)


def _convolve(pixels: Any, extent: tuple[float, float], size: Size, kernel: FilterType) -> Any:
    kind = _KINDS[pixels.shape[2]]
    source, target = ImageData(*pixels.shape[1::-1], kind, pixels.tobytes()), ImageData(*size, kind)
    options = ResizeOptions(ResizeAlg.convolution(kernel), use_alpha=False, crop_box=CropBox(0, 0, *extent))
    _RESIZER.resize(source, target, options)
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(size[1], size[0], -1)


def _encode(pixels: Any) -> bytes:
    return simplejpeg.encode_jpeg(pixels, QUALITY, "RGB" if pixels.shape[2] == 3 else "RGBX", "420")


def _variant(data: bytes, size: Size, kernel: FilterType = FilterType.catmull_rom, **decoding: Any) -> bytes:
    return _encode(_convolve(*_decode(data, size, **decoding), size, kernel))


def ffcvs(data: bytes, size: Size) -> bytes:
    import cv2

    pixels = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
    small = cv2.cvtColor(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1].tobytes()


@cache
def _turbojpeg() -> tuple[Any, Any]:
    """The system's library, which FFCV needs too. No binding in a wheel decodes to planes."""
    library = ctypes.CDLL(ctypes.util.find_library("turbojpeg"))
    library.tjInitDecompress.restype = ctypes.c_void_p
    return library, ctypes.c_void_p(library.tjInitDecompress())


def _planar(data: bytes, size: Size) -> bytes:
    library, decoder = _turbojpeg()
    height, width, _, sampling = simplejpeg.decode_jpeg_header(data)
    shrink = next((n for n in (8, 4, 2) if width / n >= size[0] and height / n >= size[1]), 1)
    scaled = -(-width // shrink), -(-height // shrink)
    code, across, down = {"444": (0, 1, 1), "422": (1, 2, 1), "420": (2, 2, 2)}[sampling]
    shapes = [
        (library.tjPlaneHeight(n, scaled[1], code), library.tjPlaneWidth(n, scaled[0], code), 1)
        for n in range(3)
    ]
    planes = [np.empty(shape, np.uint8) for shape in shapes]
    pointers = (ctypes.c_void_p * 3)(*(plane.ctypes.data for plane in planes))
    length, fast_dct = ctypes.c_ulong(len(data)), 2048
    if library.tjDecompressToYUVPlanes(decoder, data, length, pointers, scaled[0], None, scaled[1], fast_dct):
        raise ValueError("TurboJPEG cannot decode it")
    extent, half = (width / shrink, height / shrink), (-(-size[0] // 2), -(-size[1] // 2))
    kernel = FilterType.catmull_rom
    luma = _convolve(planes[0], extent, size, kernel)[..., 0]
    chroma = [_convolve(plane, (extent[0] / across, extent[1] / down), half, kernel) for plane in planes[1:]]
    return _encode_planes(luma, chroma[0][..., 0], chroma[1][..., 0])


def _encode_planes(*planes: Any) -> bytes:
    return simplejpeg.encode_jpeg_yuv_planes(*planes, QUALITY)


@cache
def _ffmpeg_parts() -> tuple[Any, Any]:
    import av

    decoder = av.CodecContext.create("mjpeg", "r")
    decoder.thread_count = 1
    return decoder, av.video.reformatter.VideoReformatter()


def _ffmpeg(data: bytes, size: Size) -> bytes:
    import av

    decoder, scaler = _ffmpeg_parts()
    [frame] = decoder.decode(av.Packet(data))
    small = scaler.reformat(frame, *size, "yuvj420p", interpolation="BICUBIC", threads=1)
    return _encode_planes(
        *(
            np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
            for plane in small.planes
        )
    )


def _zune(data: bytes, size: Size) -> bytes:
    import kornia_rs

    pixels = np.asarray(kornia_rs.io.decode_image_jpeg(data))
    return _encode(_convolve(pixels, pixels.shape[1::-1], size, FilterType.catmull_rom))


def _opencv(data: bytes, size: Size) -> bytes:
    import cv2

    return _encode(cv2.resize(_decode(data, size)[0], size, interpolation=cv2.INTER_AREA))


def _pic_scale(data: bytes, size: Size) -> bytes:
    import pic_scale

    return _encode(np.asarray(pic_scale.resize(Image.fromarray(_decode(data, size)[0]), size)))


def _pillow(data: bytes, size: Size) -> bytes:
    image = Image.open(io.BytesIO(data))
    _, box = image.draft("RGB", size)
    return _encode(np.asarray(image.resize(size, Image.Resampling.LANCZOS, box)))


def _libvips(data: bytes, size: Size) -> bytes:
    os.environ["VIPS_CONCURRENCY"] = "1"
    import pyvips

    # It would otherwise answer a repeated round from memory.
    pyvips.cache_set_max(0)
    small = pyvips.Image.thumbnail_buffer(data, size[0], height=size[1], size="force", no_rotate=True)
    return _encode(small.numpy())


METHODS: dict[str, Method] = {
    "FFCV's method: Pillow, then OpenCV's area filter": ffcvs,
    "1/2 scale where it is 3% too small, enlarged": partial(
        _variant, kernel=FilterType.lanczos3, enough=0.97
    ),
    "Every n/8 scale": partial(_variant, eighths=tuple(range(1, 8))),
    "Exact DCT and Lanczos throughout": partial(_variant, kernel=FilterType.lanczos3, fast=False),
    "Bilinear filter": partial(_variant, kernel=FilterType.bilinear),
    "Four bytes a pixel": partial(_variant, colours="RGBX"),
    "Planar YUV throughout, with TurboJPEG": _planar,
    "Planar YUV throughout, with FFmpeg": _ffmpeg,
    "zune-jpeg as the decoder": _zune,
    "OpenCV's area filter": _opencv,
    "pic-scale": _pic_scale,
    "Pillow's `draft` and Lanczos": _pillow,
    "libvips `thumbnail`": _libvips,
}
