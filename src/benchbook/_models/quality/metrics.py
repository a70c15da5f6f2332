"""The usual score of each task against true labels, as scikit-learn and SciPy compute it."""

import warnings
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.stats
import sklearn.metrics

from benchbook._models.quality.agreement import values_of
from benchbook._models.quality.allowed import AllowedDifferences, Outputs

#: The numbers of the samples that are scored together: one sample, a pair, or a query's passages.
Case = list[int]

_RANKS_THAT_COUNT = 10


@dataclass(frozen=True)
class Metric(ABC):
    """Reads one output as an answer for each case, and scores those answers."""

    #: The name of the output.
    output: str
    #: Each sample's true label.
    labels: np.ndarray

    name = ""
    #: Words that can follow "the score is".
    description = ""
    #: What a case is, in the plural.
    unit = "samples"

    def cases(self, numbers: Sequence[int]) -> list[Case]:
        """The cases that these samples make up."""
        return [[number] for number in numbers]

    def truth(self, cases: list[Case]) -> np.ndarray:
        """The true label of each case."""
        return self.labels[[case[0] for case in cases]]

    @abstractmethod
    def answer(self, outputs: Outputs, case: Case) -> object:
        """What the model says of a case."""

    @abstractmethod
    def blind_answers(self, cases: list[Case]) -> np.ndarray:
        """The answers of a model that gives the same output for every sample."""

    @abstractmethod
    def score(self, truth: np.ndarray, answers: np.ndarray) -> float:
        """The score of these answers, where higher is better."""

    def merits(self, truth: np.ndarray, answers: np.ndarray) -> np.ndarray | None:
        """How good each answer is, or None if that can be said only of all together."""
        is_right = (truth == answers).reshape(len(truth), -1).all(axis=1)
        return np.asarray(is_right, float)

    def step(self, truth: np.ndarray) -> float:
        """About how far the score of these cases moves if one answer changes."""
        return 1 / len(truth)

    def _values(self, outputs: Outputs, number: int) -> np.ndarray:
        return values_of(outputs[self.output, number])


@dataclass(frozen=True)
class Accuracy(Metric):
    """The share of the samples whose top class is the true one."""

    name = "accuracy"
    description = "accuracy: the share of the samples whose top class is the true one"

    def answer(self, outputs: Outputs, case: Case) -> int:
        values = self._values(outputs, case[0])
        is_class_already = values.dtype.kind != "f"
        return int(values.item() if is_class_already else values.argmax())

    def blind_answers(self, cases: list[Case]) -> np.ndarray:
        ((commonest, _),) = Counter(self.truth(cases).tolist()).most_common(1)
        return np.full(len(cases), commonest)

    def score(self, truth: np.ndarray, answers: np.ndarray) -> float:
        with warnings.catch_warnings(action="ignore"):  # It warns if most classes occur just once.
            return float(sklearn.metrics.accuracy_score(truth, answers))


@dataclass(frozen=True)
class TagF1(Metric):
    """The micro-averaged F1, in which every tag of every sample counts alike."""

    threshold: float

    name = "F1"
    description = "the micro-averaged F1 of the tags"

    def answer(self, outputs: Outputs, case: Case) -> np.ndarray:
        return self._values(outputs, case[0]).ravel() > self.threshold

    def blind_answers(self, cases: list[Case]) -> np.ndarray:
        truth = self.truth(cases)
        counts = truth.sum(axis=0)
        is_common = counts >= counts.max() / 2
        return np.tile(is_common, (len(cases), 1))

    def score(self, truth: np.ndarray, answers: np.ndarray) -> float:
        return float(sklearn.metrics.f1_score(truth.ravel(), answers.ravel(), zero_division=1.0))

    def step(self, truth: np.ndarray) -> float:
        """F1 gives no credit for the samples that rightly have no tag."""
        return 1 / max(int(truth.any(axis=1).sum()), 1)


@dataclass(frozen=True)
class Correlation(Metric):
    """Spearman's rank correlation between each sample's score and its label."""

    name = "Spearman correlation"
    description = "Spearman's rank correlation between the model's scores and the labels"

    def answer(self, outputs: Outputs, case: Case) -> float:
        return float(self._values(outputs, case[0]).item())

    def blind_answers(self, cases: list[Case]) -> np.ndarray:
        return np.zeros(len(cases))

    def score(self, truth: np.ndarray, answers: np.ndarray) -> float:
        if np.ptp(truth) == 0 or np.ptp(answers) == 0:
            return 0.0
        return float(scipy.stats.spearmanr(truth, answers).statistic)

    def merits(self, truth: np.ndarray, answers: np.ndarray) -> None:
        return None

    def step(self, truth: np.ndarray) -> float:
        """That of two neighbours that swap their ranks."""
        count = len(truth)
        return 12 / (count**3 - count)


@dataclass(frozen=True)
class Similarity(Correlation):
    """The same for the cosine of a pair's embeddings. Samples 0 and 1 are a pair, and so on."""

    #: It knows which of a text's tokens are padding.
    allowed: AllowedDifferences

    description = (
        "Spearman's rank correlation between the pairs' cosines and their labels. Each pair is "
        "two samples"
    )
    unit = "pairs"

    def cases(self, numbers: Sequence[int]) -> list[Case]:
        present = set(numbers)
        firsts = [number for number in numbers if number % 2 == 0]
        return [[first, first + 1] for first in firsts if first + 1 in present]

    def answer(self, outputs: Outputs, case: Case) -> float:
        first, second = (self._embedding(outputs, number) for number in case)
        lengths = np.linalg.norm(first) * np.linalg.norm(second)
        return float(first @ second / lengths) if lengths else 0.0

    def _embedding(self, outputs: Outputs, number: int) -> np.ndarray:
        values = self._values(outputs, number).astype(float)
        has_token_axis = values.ndim == 3
        if not has_token_axis:
            return values.ravel()
        is_real = self.allowed.checked((self.output, number), values.shape)
        return np.ravel(values.mean(axis=1, where=is_real))


@dataclass(frozen=True)
class Ranking(Metric):
    """The mean nDCG of each query's passages. A query's answer is its own nDCG."""

    #: Each sample's query.
    queries: Sequence[str]

    name = f"nDCG@{_RANKS_THAT_COUNT}"
    description = f"the mean {name} of the queries, which is 1 for the best order of passages"
    unit = "queries"

    def cases(self, numbers: Sequence[int]) -> list[Case]:
        """The queries in which some passages are more relevant than others."""
        by_query = defaultdict(list)
        for number in numbers:
            by_query[self.queries[number]].append(number)
        return [passages for passages in by_query.values() if np.ptp(self.labels[passages]) > 0]

    def answer(self, outputs: Outputs, case: Case) -> float:
        return self._ndcg(case, [self._values(outputs, number).item() for number in case])

    def blind_answers(self, cases: list[Case]) -> np.ndarray:
        return np.array([self._ndcg(case, [0.0] * len(case)) for case in cases])

    def score(self, truth: np.ndarray, answers: np.ndarray) -> float:
        return float(answers.mean())

    def merits(self, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return answers

    def _ndcg(self, case: Case, scores: list[float]) -> float:
        relevance = self.labels[case]
        return float(sklearn.metrics.ndcg_score([relevance], [scores], k=_RANKS_THAT_COUNT))
