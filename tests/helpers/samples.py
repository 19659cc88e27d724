"""Small made-up images and clips that a model can learn."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import soundfile
from PIL import Image

SHAPES = ("across", "blob", "down")
WORDS = ("ab", "ca", "bc a")
RATE = 8000


def pictures(count=60, size=16, seed=0):
    """Yield pairs of a class and its grey pixels, sorted by class."""
    rng, ramp = np.random.default_rng(seed), np.arange(size)
    for index in range(count):
        name = SHAPES[index * len(SHAPES) // count]
        wave = np.sin(ramp * 1.3 + rng.uniform(0, 6)) * np.ones((size, 1))
        blob = 2 * (np.hypot(*np.meshgrid(ramp - size / 2, ramp - size / 2)) < size / 3) - 1
        pattern = {"across": wave.T, "blob": blob, "down": wave}[name]
        yield name, (128 + 80 * pattern + rng.normal(0, 8, pattern.shape)).astype(np.uint8)


def png(pixels, **options):
    content = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(
        content, "PNG", **options
    )
    return content.getvalue()


def picture_folder(folder, seed=0):
    for index, (name, pixels) in enumerate(pictures(seed=seed)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / f"{index:02}.png").write_bytes(png(pixels))
    return folder


def say(text, seconds=0.09, rate=RATE):
    """Each character is a tone of its own."""
    time = np.arange(round(seconds * rate)) / rate
    tones = [np.sin(2 * np.pi * (400 + 700 * " abc".index(c)) * time) for c in text]
    return np.concatenate([0.5 * tone * np.hanning(len(time)) for tone in tones])


def clips(count=45, seed=0):
    rng = np.random.default_rng(seed)
    for index in range(count):
        text = WORDS[index % len(WORDS)]
        samples = say(text, rng.uniform(0.08, 0.14))
        yield text, ((samples + rng.normal(0, 0.01, len(samples))) * 32767).astype(np.int16)


def encoded(samples, rate=RATE, kind="WAV"):
    content = io.BytesIO()
    soundfile.write(content, samples, rate, format=kind)
    return content.getvalue()


def manifest(folder, seed=0):
    """Write clips with a manifest in NeMo's form."""
    (folder / "clips").mkdir(parents=True)
    lines = []
    for index, (text, samples) in enumerate(clips(seed=seed)):
        (folder / f"clips/{index}.wav").write_bytes(encoded(samples))
        row = {
            "audio_filepath": f"clips/{index}.wav",
            "duration": len(samples) / RATE,
            "text": text,
        }
        lines.append(json.dumps(row))
    (folder / "manifest.json").write_text("\n".join(lines) + "\n")
    return folder / "manifest.json"


def hugging_face(path, column, contents, names=None, **columns):
    files = [{"bytes": content, "path": None} for content in contents]
    features = {"label": {"_type": "ClassLabel", "names": names}} if names else {}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pyarrow.parquet.write_table(pa.table({column: files, **columns}, metadata=metadata), path)
    return path


LEXICON = ("ab", "ca", "bca", "cb", "a")


def free_speech(path, count=120, seed=0, noise=0.01):
    """Write clips of 2 to 5 random words, whose transcripts seldom repeat. Return the texts too."""
    rng = np.random.default_rng(seed)
    texts = [" ".join(rng.choice(LEXICON, rng.integers(2, 6))) for _ in range(count)]
    sounds = [say(text, rng.uniform(0.07, 0.1)) for text in texts]
    contents = [encoded(sound + rng.normal(0, noise, len(sound))) for sound in sounds]
    return str(hugging_face(path, "audio", contents, text=texts)), texts
