import pytest

from benchmarks.methods.agreement import agreement
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from tests.methods.test_meta_semi import MODELS


@pytest.mark.parametrize("model", MODELS)
def test_the_float32_estimate_makes_the_exact_decision_over_a_whole_run(model):
    data = {"source": "digits", "labeled": 50}
    prepared = prepare(load_spec({"method": "meta-semi", "data": data, "model": MODELS[model]}))
    same, total = agreement(prepared, period=3, epochs=8)
    assert same / total >= 0.995
