import sys
from pathlib import Path


def _load_pyfunc(data):
    # Last on the path, so that it never hides an installed semisweep.
    sys.path.append(str(Path(data).absolute() / "trainables.zip"))
    from trainables.serving.pyfunc import FrameModel

    return FrameModel(Path(data).absolute())
