"""scikit-learn's models on a sweep's own splits, each tuned on the validation rows alone."""

import numpy as np
from scipy.stats import loguniform, randint, uniform
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import ParameterSampler
from sklearn.semi_supervised import LabelSpreading


def boosting(data, **settings):
    model = HistGradientBoostingClassifier(random_state=0, **settings)
    return model.fit(data.inputs[data.labeled.rows], data.labeled.labels)


def spreading(data, **settings):
    rows = np.concatenate([data.labeled.rows, data.unlabeled])
    labels = np.concatenate([data.labeled.labels, np.full(len(data.unlabeled), -1)])
    return LabelSpreading("knn", max_iter=1000, **settings).fit(data.inputs[rows], labels)


PEERS = {
    "gradient boosting": (
        boosting,
        {
            "learning_rate": loguniform(0.03, 0.4),
            "max_leaf_nodes": randint(3, 17),
            "min_samples_leaf": randint(2, 31),
            "max_features": uniform(0.05, 0.95),
            "l2_regularization": loguniform(1e-3, 10),
        },
    ),
    "label spreading": (spreading, {"n_neighbors": randint(3, 31), "alpha": uniform(0.05, 0.94)}),
}


def tuned_test_error(name, data, trials):
    fit, space = PEERS[name]

    def error(model, split):
        with np.errstate(invalid="ignore"):  # a row that no label reached
            return float(np.mean(model.predict(data.inputs[split.rows]) != split.labels))

    models = (fit(data, **drawn) for drawn in ParameterSampler(space, trials, random_state=0))
    return error(min(models, key=lambda model: error(model, data.validation)), data.test)
