"""How closely a query fits each tool's labels: its name and its title.

BM25 asks only how much of the query a tool has, so "create an issue" suits `create_issue_comment_reaction` as well as
`create_issue`. A fit also asks how much of the label the query has.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

from mcphost.serving.search_words import SYNONYMS, words_of

_MOST_LABELS_READ = 500  # for one query, shared among its words
_SYNONYM_CREDIT = 0.7
_OTHER_FORM_CREDIT = 0.8  # `list_runs` and `get_run` differ by more than their verbs.


@dataclass(slots=True)
class Label:
    tool: int
    words: dict[str, str]  # by stem
    weight: float = 0  # of all its words


class Labels:
    def __init__(
        self, labels: Sequence[list[list[str]]], plugins: Sequence[str], stems: Callable[[list[str]], dict[str, str]]
    ) -> None:
        """`labels` has the words of each tool's labels, `plugins` each tool's plugin, and `stems` stems words."""
        self._stems = stems
        plugin_words = {plugin: words_of(plugin) for plugin in set(plugins)}
        groups = [*(label for of_tool in labels for label in of_tool), *SYNONYMS, *plugin_words.values()]
        stem = stems(list({word for group in groups for word in group}))
        self.synonyms = {
            stem[word]: sorted(stem[each] for each in group - {word}) for group in SYNONYMS for word in group
        }
        plugin_stems = {plugin: {stem[word] for word in words} for plugin, words in plugin_words.items()}
        self.plugin_stems = [plugin_stems[plugin] for plugin in plugins]
        self.of_tool = [
            [Label(tool, {stem[word]: word for word in words}) for words in of_tool if words]
            for tool, of_tool in enumerate(labels)
        ]
        counts = Counter(stem for of_tool in self.of_tool for stem in {s for label in of_tool for s in label.words})
        # Rare words weigh more, but mildly, since a common verb decides between tools too.
        self.weights = {stem: math.sqrt(math.log(1 + len(labels) / count)) for stem, count in counts.items()}
        self.unknown_weight = math.sqrt(math.log(2 + len(labels)))
        every = [label for of_tool in self.of_tool for label in of_tool]
        for label in every:
            label.weight = sum(map(self.weights.__getitem__, label.words))
        self.having: dict[str, list[Label]] = {}  # by stem, the plainest first
        for label in sorted(every, key=lambda label: label.weight):
            for each in label.words:
                self.having.setdefault(each, []).append(label)

    def fit_to(self, words: list[str]) -> "Fit":
        return Fit(self, {stem: word for word, stem in self._stems(words).items()})


class Fit:
    """Of one query, whose words are given by stem."""

    def __init__(self, labels: Labels, words: dict[str, str]) -> None:
        self._labels, self._words = labels, words
        self._weights: dict[str, float] = {}
        self._answers: dict[str, list[str]] = {}  # For a label's stem, the query's stems that it answers.
        for stem in words:
            alike = [stem, *labels.synonyms.get(stem, ())]
            # A rare way to say a common thing tells no more than the common way.
            self._weights[stem] = min(labels.weights.get(each, labels.unknown_weight) for each in alike)
            for each in alike:
                self._answers.setdefault(each, []).append(stem)
        self._weight = sum(self._weights.values())

    def likeliest(self, usable: bytes, count: int) -> list[int]:
        """Usable tools that probably fit best. Of a common word, only the plainest labels are read."""
        labels = self._labels
        stems = [stem for stem in self._answers if stem in labels.having]
        shares: defaultdict[int, float] = defaultdict(float)
        for stem in stems:
            weight = self._weights[self._answers[stem][0]] * (1 if stem in self._words else _SYNONYM_CREDIT)
            having = (label for label in labels.having[stem] if usable[label.tool])
            for label in islice(having, _MOST_LABELS_READ // len(stems)):
                shares[label.tool] += weight / (label.weight + self._weight)
        return heapq.nlargest(count, shares, key=shares.__getitem__)

    def of(self, tool: int) -> float:
        """From 0 to 1, which is for labels that say all that the query does and nothing else."""
        labels = self._labels
        # To name a tool's plugin is to say something true of it.
        asked = dict.fromkeys(labels.plugin_stems[tool] & self._words.keys(), 1.0)
        shares = []
        for label in labels.of_tool[tool]:
            said = 0.0
            for stem in label.words.keys() & self._answers.keys():
                most = 0.0
                for answered in self._answers[stem]:
                    is_same = label.words[stem] == self._words[answered]
                    credit = 1 if is_same else _OTHER_FORM_CREDIT if stem == answered else _SYNONYM_CREDIT
                    asked[answered], most = max(credit, asked.get(answered, 0)), max(credit, most)
                said += most * labels.weights[stem]
            shares.append(said / label.weight)
        of_query = sum(self._weights[stem] * credit for stem, credit in asked.items()) / self._weight
        return of_query * sum(shares) / max(len(shares), 1)
