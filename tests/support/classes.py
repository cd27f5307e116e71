"""scikit-learn as the reference for `Classification`."""

from sklearn import metrics

METRICS = ("accuracy", "macro_f1", "weighted_f1", "macro_precision", "macro_recall")


def compute_reference(metric, true, said, labels=None):
    if metric == "accuracy":
        return metrics.accuracy_score(true, said)
    average, ratio = metric.split("_")
    return getattr(metrics, f"{ratio}_score")(true, said, labels=labels, average=average, zero_division=0)
