"""Thumbnails of the cases' images. A run holds only each one's path and digest, so they are read from disk.

An image that has been edited since the run gets none, since it is not what the model saw. A thumbnail is
drawn anew by Pillow, and so has none of its image's metadata, which may name a person or a place.
"""

import io
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from digline._util.files import read_bytes
from digline._util.reads import unnoted
from digline.core.files import IMAGE_TYPES, File
from digline.report.model import ReportedCase

_MOST_PIXELS = (320, 320)
_MOST_BYTES_IN_ALL = 20 * 2**20


def make_thumbnails(cases: Iterable[ReportedCase]) -> dict[str, str]:
    """Returns a data URL for each image's digest. The first cases get the room."""
    images: list[tuple[Path, str]] = []
    for case in cases:
        images += [(case.folder / name, digest) for name, digest in case.evidence.images.items()]
    urls = {}
    room = _MOST_BYTES_IN_ALL
    for path, digest in dict.fromkeys(images):
        if digest not in urls and (small := _shrink(path, digest)) and len(small.data) <= room:
            room -= len(small.data)
            urls[digest] = small.data_url
    return urls


def _shrink(path: Path, digest: str) -> File | None:
    from PIL import Image, ImageOps  # Slow to import, and seldom needed.

    # Pillow raises errors of many kinds for an image that it cannot read.
    with suppress(Exception), unnoted():
        image = File(path, read_bytes(path)) if path.is_file() else None
        if image and image.digest == digest and image.media_type in IMAGE_TYPES:
            opened = Image.open(io.BytesIO(image.data))
            opened.thumbnail(_MOST_PIXELS)
            small = io.BytesIO()
            ImageOps.exif_transpose(opened).convert("RGBA").save(small, "WEBP")
            return File(path, small.getvalue())
    return None
