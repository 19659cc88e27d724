"""Measures the gains on free speech: ``python -m benchmarks.speech.gains DATA [SWEEP...]``.

Each figure is a whole sweep, split by speaker. The defaults were chosen on data seeds from 10 up.
Sweeps stay in ``--results``, so this can be stopped and run again; empty that folder after changing
the code.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

import sweeps
from benchmarks.measure import resumable_options
from benchmarks.speech.digit_strings import write_digit_strings
from benchmarks.speech.voices import write_voices

STRINGS = {"target": "text", "group": "speaker", "labeled": 100, "validation": 90, "test": 90}
BOOKS = {"target": "text", "group": "speaker", "labeled": 144, "validation": 60, "test": 150}
"""These 144 clips last 30 minutes."""
SCRATCH = {"method": "bl-just", "model": {"name": "conformer"}}
SWEEPS = {
    "strings": (SCRATCH, STRINGS),
    "voices": (SCRATCH, STRINGS | {"validation": 200, "test": 300}),
    "ablation": ("speech-ablation", STRINGS),
    "librispeech": ({"method": "bl-just"}, BOOKS),
}


def source_of(name, data, results):
    if name == "librispeech":
        return data / "librispeech_5h/train-clean-5.parquet"
    path = results / f"{'voices' if name == 'voices' else 'strings'}.parquet"
    if path.exists():
        return path
    if name == "voices":
        return write_voices(path)
    return write_digit_strings(data / "fsdd/fsdd.parquet", path)


def swept(name, source, seed, folder):
    if not (folder / "spec.yaml").exists():
        spec, data = SWEEPS[name]
        data = data | {"source": str(source), "seed": seed}
        changes = {f"data.{key}": value for key, value in data.items()}
        sweeps.run(spec, overrides=changes, out=folder, quiet=True)
    elif json.loads((folder / "summary.json").read_text())["status"] != "finished":
        sweeps.resume(folder, quiet=True)
    return json.loads((folder / "summary.json").read_text())


def rows(name, summaries):
    winners = [{each["method"]: each["best"], **each["baselines"]} for each in summaries]
    baseline = fmean(each["supervised"]["test"] for each in winners)
    for method in winners[0]:
        rates = [each[method]["test"] for each in winners]
        by_seed, cut = ", ".join(f"{rate:.1%}" for rate in rates), 1 - fmean(rates) / baseline
        yield name, method, f"{fmean(rates):.1%}", by_seed, f"{cut:.0%}" * (method != "supervised")
    if rates := [each["zero_shot"]["score"] for each in summaries if each.get("zero_shot")]:
        yield name, "zero-shot", f"{fmean(rates):.1%}", ", ".join(f"{r:.1%}" for r in rates), ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).absolute())
    parser.add_argument("sweeps", nargs="*", help=f"of {', '.join(SWEEPS)}; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = resumable_options(parser, "speech")
    print("| Sweep | Method | Test WER | By seed | Cut |\n| --- | --- | --- | --- | --- |")
    for name in options.sweeps or SWEEPS:
        source = source_of(name, options.data, options.results)
        folders = {seed: options.results / f"{name}-{seed}" for seed in options.seeds}
        summaries = [swept(name, source, seed, folder) for seed, folder in folders.items()]
        for cells in rows(name, summaries):
            print(f"| {' | '.join(cells)} |", flush=True)
        print(f"The longest took {max(each['seconds'] for each in summaries):.0f} s.", flush=True)


if __name__ == "__main__":
    main()
