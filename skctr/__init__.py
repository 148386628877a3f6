"""Click-through-rate models as scikit-learn estimators."""

# The modules stay out of `__all__`, or a star import would hide the standard library's `io`.
from . import datasets, export, inspection, io, metrics  # noqa: F401
from ._encoding.field_encoder import FieldEncoder
from ._estimators.ctr_boost import CTRBoostClassifier, CTRBoostRegressor
from ._estimators.ctr_boost_ranker import CTRBoostRanker
from ._estimators.dcn import DCNClassifier, DCNRegressor
from ._estimators.deepfm import DeepFMClassifier, DeepFMRegressor
from ._estimators.dssm import DSSMRanker
from ._estimators.ffm import FFMClassifier, FFMRegressor
from ._estimators.fm import FMClassifier, FMRegressor
from ._estimators.fm_ranker import FFMRanker, FMRanker
from ._estimators.lr import LRClassifier, LRRegressor
from ._estimators.wide_deep import WideDeepClassifier, WideDeepRegressor
from ._features.history import HistoryEncoder
from ._features.leaves import TreeLeafEncoder
from ._features.statistics import StatisticsEncoder
from ._features.word_hasher import WordHasher
from ._persistence.files import load, save

__all__ = [
    "CTRBoostClassifier",
    "CTRBoostRanker",
    "CTRBoostRegressor",
    "DCNClassifier",
    "DCNRegressor",
    "DSSMRanker",
    "DeepFMClassifier",
    "DeepFMRegressor",
    "FFMClassifier",
    "FFMRanker",
    "FFMRegressor",
    "FMClassifier",
    "FMRanker",
    "FMRegressor",
    "FieldEncoder",
    "HistoryEncoder",
    "LRClassifier",
    "LRRegressor",
    "StatisticsEncoder",
    "TreeLeafEncoder",
    "WideDeepClassifier",
    "WideDeepRegressor",
    "WordHasher",
    "load",
    "save",
]
