"""The learned head of the model's own method, where it has one."""

from collections.abc import Callable

from torch import Tensor

from fscli.classifiers._interface import Classifier, Episodes, State
from fscli.models.extractor import FeatureExtractor


class Head(Classifier):
    takes_features = False
    memory_factor = 32

    def bind(self, load_extractor: Callable[[], FeatureExtractor]) -> None:
        self.extractor = load_extractor()
        self.input_field = self.extractor.head_input
        self.transductive = self.extractor.transductive

    def fit(self, episodes: Episodes) -> State:
        """The support rows must be sorted by class, and equally many for each."""
        return {"support": episodes.support.unflatten(1, (episodes.ways, -1))}

    def score(self, state: State, query: Tensor) -> Tensor:
        return self.extractor.score(state["support"], query)
