from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from speechlab.prosody.annotation.record import Contour, Unit
from speechlab.prosody.figures import plot_decomposition

POINTS = (0.1, 0.5, 0.9)


@pytest.mark.parametrize("unit_count", [4, 45])
def test_decomposition_labels_do_not_overlap(unit_count):
    unit = Unit("strehngths", 0, 1, (0, 1), (), "eh", "r", "ng", "straightforwardness", True)
    shape = (unit_count, len(POINTS) + 1)
    observed = np.random.default_rng(0).normal(0, 3, shape)
    contours = [
        (Contour("emphasis", index, index + 1, index + 1), np.zeros((1, shape[1])))
        for index in range(unit_count)
    ]
    figure = plot_decomposition(
        "title", [unit] * unit_count, contours, observed, np.zeros(shape), POINTS, 100
    )
    renderer = FigureCanvasAgg(figure).get_renderer()
    labels = [text for axis in figure.axes for text in (*axis.texts, *axis.get_yticklabels())]
    boxes = [label.get_window_extent(renderer) for label in labels]
    assert len(boxes) > 4 * unit_count
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
