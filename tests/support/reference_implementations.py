"""Reference implementations of the published methods, with pandas, tsfresh and scikit-learn."""

import pandas as pd

from lhcml_dist.learn.oscillations.feature_names import PAPER_FEATURES


def compute_pandas_envelopes(positions, window):
    """Convert positions of shape (turns, slots) to envelopes of shape (windows, filled slots)."""
    frame = pd.DataFrame(positions)
    steps = frame.loc[:, (positions != 0).any(axis=0)].astype(float).diff().abs()
    return steps.groupby(steps.index // window).mean().iloc[: len(frame) // window]


def compute_tsfresh_features(envelopes):
    """Return the published features of each slot's envelope."""
    import tsfresh

    feature_parameters = {
        **dict.fromkeys(["maximum", "mean", "minimum", "standard_deviation"]),
        "cid_ce": [{"normalize": True}, {"normalize": False}],
        "fft_coefficient": [{"attr": "abs", "coeff": index} for index in range(1, 5)],
        "fft_aggregated": [{"aggtype": name} for name in ("centroid", "variance", "skew", "kurtosis")],
        "cwt_coefficients": [
            {"widths": (2, 5, 10, 20), "coeff": index, "w": width} for width in (2, 5, 20) for index in range(5)
        ],
    }
    long_table = envelopes.melt(var_name="slot")
    features = tsfresh.extract_features(
        long_table, feature_parameters, column_id="slot", n_jobs=0, disable_progressbar=True
    )
    # The paper used tsfresh before 0.22, whose fourth central moment subtracts 3 c rather than 3 c^4.
    centroid, variance, kurtosis = (
        f'value__fft_aggregated__aggtype_"{name}"' for name in ("centroid", "variance", "kurtosis")
    )
    features[kurtosis] += 3 * (features[centroid] ** 4 - features[centroid]) / features[variance] ** 2
    return features[[f"value__{name}" for name in PAPER_FEATURES]]


def create_scikit_learn_models():
    """Return the equivalents of the six built-in classifiers, with default hyperparameters."""
    from sklearn import ensemble, linear_model, neural_network, svm, tree
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    scale_sensitive_models = {
        "lr": linear_model.LogisticRegression(),
        "nn": neural_network.MLPClassifier(random_state=0),
        "svm": svm.SVC(),
    }
    return {
        **{name: make_pipeline(StandardScaler(), model) for name, model in scale_sensitive_models.items()},
        "dt": tree.DecisionTreeClassifier(random_state=0),
        "rf": ensemble.RandomForestClassifier(random_state=0),
        "gb": ensemble.GradientBoostingClassifier(random_state=0),
    }
