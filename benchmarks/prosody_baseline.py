"""The classic SFC loop on scikit-learn: one regressor per generator, refitted at each iteration."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor


def predict_contours(regressors, batch, unit_count):
    """Return the (rows, 4) contours of a `ContourBatch`, and their (unit_count, 4) sums."""
    ramps, generator_indices = batch.ramps.numpy(), batch.generator_index.numpy()
    contours = np.zeros((len(ramps), 4))
    for index, regressor in regressors.items():
        mask = generator_indices == index
        if mask.any():
            contours[mask] = regressor.predict(ramps[mask])
    sums = np.zeros((unit_count, 4))
    np.add.at(sums, batch.unit_index.numpy(), contours)
    return contours, sums


def iterate_regressors(batch, observed, iteration_count=20):
    """Yield the regressors after each iteration, with PySFC's published settings."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    ramps, generator_indices = batch.ramps.numpy(), batch.generator_index.numpy()
    unit_indices = batch.unit_index.numpy()
    regressors = {
        index: MLPRegressor(
            hidden_layer_sizes=(17,),
            activation="logistic",
            alpha=0.1,
            learning_rate_init=0.01,
            max_iter=500,
            random_state=42,
            warm_start=True,
        )
        for index in np.unique(generator_indices)
    }
    contours, sums = np.zeros((len(ramps), 4)), np.zeros(observed.shape)
    for _ in range(iteration_count):
        residuals = np.nan_to_num(observed - sums)  # 0 at unvoiced points
        targets = contours + (residuals / np.bincount(unit_indices)[:, None])[unit_indices]
        for index, regressor in regressors.items():
            mask = generator_indices == index
            regressor.fit(ramps[mask], targets[mask])
        contours, sums = predict_contours(regressors, batch, len(observed))
        yield regressors
