"""Has eSpeak NG say 1,500 phrases of 2 to 5 words, in 30 voices, each with its own noise."""

import io
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
import soxr
from scipy.signal import lfilter

WORDS = """yes no up down left right open close light door window kitchen music play stop start turn
off on red blue green yellow warm cold call home mother father today tomorrow morning night please
louder quiet next back timer set weather water garden table small big fast slow north south"""
VARIANTS = "m1 m2 m3 m4 m5 m6 m7 f1 f2 f3 f4 f5 klatt klatt2 klatt3 croak Andy Annie linda steph"
ACCENTS = ("en-us", "en-gb", "en-gb-scotland", "en-029", "en-gb-x-rp")
RATE = 16_000


def write_voices(out: Path) -> Path:
    rng, rows, variants = np.random.default_rng(0), [], VARIANTS.split()
    for speaker in range(30):
        voice = f"{ACCENTS[(speaker + speaker // 20) % 5]}+{variants[speaker % 20]}"
        pitch, speed = rng.integers(30, 70), rng.integers(130, 175)
        tilt, noise = rng.uniform(-0.7, 0.7), 10 ** (-rng.uniform(10, 25) / 20)
        for _ in range(50):
            text = " ".join(rng.choice(WORDS.split(), rng.integers(2, 6)))
            manner = ["-p", pitch + rng.integers(-8, 8), "-s", speed + rng.integers(-15, 15)]
            command = ["espeak-ng", "--stdout", "-v", voice, *map(str, manner), text]
            said = subprocess.run(command, check=True, capture_output=True).stdout
            sound = lfilter([1, tilt], [1], soxr.resample(*soundfile.read(io.BytesIO(said)), RATE))
            sound += rng.normal(0, noise * sound.std(), len(sound))
            content = io.BytesIO()
            soundfile.write(content, 0.9 * sound / np.abs(sound).max(), RATE, format="FLAC")
            audio = {"bytes": content.getvalue(), "path": f"{len(rows)}.flac"}
            rows.append({"audio": audio, "text": text, "speaker": f"voice {speaker}"})
    pq.write_table(pa.Table.from_pylist(rows), out)
    return out
