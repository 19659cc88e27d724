"""Joins FSDD's clips into strings of 3 to 7 digits, each by one speaker. No clip is used twice."""

import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile


def write_digit_strings(fsdd: Path, out: Path) -> Path:
    clips, rng, rows = pq.read_table(fsdd).to_pylist(), np.random.default_rng(0), []
    for speaker in sorted({clip["speaker"] for clip in clips}):
        own = [clip for clip in clips if clip["speaker"] == speaker]
        left = [own[index] for index in rng.permutation(len(own))]
        while len(left) >= (count := int(rng.integers(3, 8))):
            joined, left = left[:count], left[count:]
            sounds = [soundfile.read(io.BytesIO(clip["audio"]["bytes"])) for clip in joined]
            sound, content = np.concatenate([samples for samples, _ in sounds]), io.BytesIO()
            soundfile.write(content, sound, sounds[0][1], format="FLAC")
            audio = {"bytes": content.getvalue(), "path": f"{len(rows)}.flac"}
            text = " ".join(clip["text"] for clip in joined)
            rows.append({"audio": audio, "text": text, "speaker": speaker})
    pq.write_table(pa.Table.from_pylist(rows), out)
    return out
