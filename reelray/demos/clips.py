"""The demo's data: real H.264 clips of scikit-image's photographs, with synthetic captions and targets."""

from dataclasses import dataclass
from importlib.resources import files
from io import BytesIO

import av
import numpy as np
import pyarrow as pa
from PIL import Image, ImageEnhance

from footage.catalog.tables import encode_csv
from footage.io.storage import Location

_PHOTOGRAPHS = {  # class -> file -> subject
    "everyday": {
        "astronaut.png": "an astronaut in an orange suit",
        "camera.png": "a man with a camera on a tripod",
        "chelsea.png": "the face of a tabby cat",
        "coffee.png": "a cup of coffee on a saucer",
        "coins.png": "rows of old coins",
        "motorcycle_left.png": "a motorcycle in a garage",
        "rocket.jpg": "a rocket on its launch pad",
    },
    "science": {
        "cell.png": "a single cell under a microscope",
        "hubble_deep_field.jpg": "distant galaxies in space",
        "ihc.png": "stained tissue on a slide",
        "microaneurysms.png": "a grey scan of tiny vessels",
        "moon.png": "craters on the moon",
        "phantom.png": "a CT scan of a head",
        "retina.jpg": "blood vessels in a red retina",
    },
    "pattern": {
        "brick.png": "a brick pavement",
        "chessboard_RGB.png": "a black and white chessboard",
        "color.png": "a wheel of rainbow colours",
        "grass.png": "blades of grass",
        "gravel.png": "small stones and gravel",
        "page.png": "a page of printed text",
        "text.png": "handwritten formulas",
    },
}
_SIZE, _FRAME_RATE, _FRAME_COUNT = (320, 240), 12, 36


@dataclass(frozen=True)
class Shot:
    name: str
    phrase: str
    start: tuple[float, float]  # the visible fraction of the photograph, and its horizontal position
    end: tuple[float, float]
    brightness: float


_SHOTS = (
    Shot("zoom", "a bright, wide shot of", (1.0, 0.5), (0.8, 0.5), 1.15),
    Shot("pan", "a dark close-up of", (0.55, 0.3), (0.55, 0.7), 0.45),
)


def render_clips(directory: Location) -> Location:
    """Write the missing clips to `directory`, and return their catalog."""
    rows = []
    entries = [(label, *item) for label, subjects in _PHOTOGRAPHS.items() for item in subjects.items()]
    for label, file, subject in entries:
        photograph = Image.open(BytesIO((files("skimage") / "data" / file).read_bytes())).convert("RGB")
        photograph.thumbnail((640, 640))
        for shot in _SHOTS:
            adjusted = ImageEnhance.Brightness(photograph).enhance(shot.brightness)
            video = f"{file.partition('.')[0]}-{shot.name}.mp4"
            if not (directory / video).exists():
                (directory / video).write_bytes(_encode_clip(adjusted, shot))
            rows.append([video, f"{shot.phrase} {subject}", label, _compute_appeal(adjusted, label), file])
    catalog = directory / "catalog.csv"
    columns = ["video", "caption", "kind", "appeal", "photograph"]
    catalog.write_bytes(encode_csv(pa.table(list(zip(*rows, strict=True)), columns)))
    return catalog


def _compute_appeal(image: Image.Image, label: str) -> float:
    """Return a synthetic target that is higher for bright, saturated images and for the class 'everyday'."""
    _, saturation, value = np.asarray(image.convert("HSV")).mean(axis=(0, 1)) / 255
    return round(float(0.3 + 0.35 * value + 0.15 * saturation + 0.15 * (label == "everyday")), 3)


def _encode_clip(image: Image.Image, shot: Shot) -> bytes:
    data = BytesIO()
    with av.open(data, "w", format="mp4") as container:
        stream = container.add_stream("h264", rate=_FRAME_RATE, options={"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = _SIZE
        for fraction, position in np.linspace(shot.start, shot.end, _FRAME_COUNT):
            width, height = np.array(_SIZE) * fraction * min(np.divide(image.size, _SIZE))
            left, top = position * max(image.width - width, 0), 0.3 * max(image.height - height, 0)
            box = (left, top, min(left + width, image.width), min(top + height, image.height))
            frame = image.resize(_SIZE, Image.Resampling.BILINEAR, box=box)
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
    return data.getvalue()
