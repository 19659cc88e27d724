"""What a careful user of scikit-learn does: choose among four models by cross-validation."""

import warnings

from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits


def chosen_model(inputs, labels, scoring="accuracy"):
    """Return the best of the grids, fitted again to every label. Inputs are already scaled."""
    scale = 1 / inputs.var(0).sum()
    grids = [
        {
            "model": [RandomForestClassifier(200, random_state=0)],
            "model__max_features": ["sqrt", 0.5],
            "model__min_samples_leaf": [1, 3],
        },
        {
            "model": [HistGradientBoostingClassifier(min_samples_leaf=5, random_state=0)],
            "model__max_depth": [2, 5],
        },
        {"model": [LogisticRegression(max_iter=1000)], "model__C": [0.01, 0.1, 1, 10, 100]},
        {"model": [SVC()], "model__C": [1, 10, 100], "model__gamma": [0.3 * scale, scale]},
    ]
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(Pipeline([("model", SVC())]), grids, scoring=scoring, cv=folds)
    # A rare class has fewer rows than folds, and on so few rows threads only slow boosting down.
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        return search.fit(inputs, labels).best_estimator_["model"]
