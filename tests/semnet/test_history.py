import numpy as np

from linear.uncertainty import is_significant_improvement
from semnet.history import Epoch, find_best_epoch, find_min_loss_epoch


def test_noise_on_few_validation_rows_is_rarely_significant():
    random = np.random.default_rng(0)
    assert np.mean([is_significant_improvement(gains) for gains in random.normal(size=(1000, 3))]) < 0.05
    assert not is_significant_improvement(np.array([1.2, 0.3, 0]))
    assert is_significant_improvement(np.array([1.2, 1.0, 0.9]))
    true_gains = random.normal(0.25, size=(1000, 200))
    assert np.mean([is_significant_improvement(gains) for gains in true_gains]) > 0.95


def test_an_ineligible_epoch_delays_early_stopping_but_is_not_selected():
    history = [Epoch(None, 1.0, True), Epoch(2.0, 0.9, False), Epoch(1.0, 1.0, True)]
    assert (find_best_epoch(history), find_min_loss_epoch(history)) == (0, 1)
