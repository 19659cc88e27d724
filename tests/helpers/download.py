"""Downloads the default encoders, for the tests that use real ones."""

from sweeps.spec.preparing import open_cache
from trainables.encoders.sources import find_encoder
from trainables.models import DEFAULT_ENCODERS

if __name__ == "__main__":
    for kind, name in DEFAULT_ENCODERS.items():
        find_encoder(name, None, kind, open_cache())
