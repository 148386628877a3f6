import pytest
from sklearn.metrics import log_loss
from support import constant_loss

from skctr.datasets import make_click_log


@pytest.mark.parametrize(("shape", "width"), [("ads", 10), ("criteo", 39)])
def test_the_clicks_follow_the_true_probabilities(shape, width):
    X, y, truth = make_click_log(
        20_000, shape=shape, click_rate=0.1, return_probabilities=True, random_state=0
    )
    assert X.shape == (20_000, width)
    assert truth.mean() == pytest.approx(0.1)
    assert y.mean() == pytest.approx(0.1, abs=0.01)
    assert log_loss(y, truth) < constant_loss(y) - 0.03
    assert X.equals(make_click_log(20_000, shape=shape, random_state=0)[0])
