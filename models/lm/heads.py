"""Where an attention head's weights are."""

from typing import NamedTuple

from factpatch.models.lm.model import LanguageModel

# A gate's input at which its sigmoid is all but 1.
OPEN_GATE = 8


class Span(NamedTuple):
    name: str
    """Of a parameter."""
    at: slice


class Head(NamedTuple):
    """The first of the heads that share one key and one value. Its query, key and value are rows."""

    query: Span
    key: Span
    value: Span
    output: Span
    """The columns that read all of those heads, this one first."""
    gate: Span | None = None
    """The rows whose sigmoid multiplies this head's output."""

    @property
    def size(self) -> int:
        return int(self.key.at.stop - self.key.at.start)


def heads_of(lm: LanguageModel, layer: int) -> list[Head]:
    """One for each key."""
    parts = lm.architecture
    output, *inputs = (
        lm.name(layer, f"{parts.attention}.{part}")
        for part in (parts.attention_output, *parts.queries_keys_values)
    )
    queries = lm.config.num_attention_heads
    keys = getattr(lm.config, "num_key_value_heads", None) or queries
    size, shared = lm.projections[output].matrix.shape[1] // queries, queries // keys

    def span(name: str, start: int, count: int = 1) -> Span:
        return Span(name, slice(start * size, (start + count) * size))

    def head(index: int) -> Head:
        if len(inputs) == 3:
            names, starts = inputs, (index * shared, index, index)
        elif parts.by_head:
            names, starts = 3 * inputs, (3 * index, 3 * index + 1, 3 * index + 2)
        else:
            names, starts = 3 * inputs, (index * shared, queries + index, queries + keys + index)
        query, key, value = map(span, names, starts)
        gate = None
        if parts.gated_heads:
            query, gate = (span(query.name, 2 * index * shared + half) for half in (0, 1))
        return Head(query, key, value, span(output, index * shared, shared), gate)

    return [head(index) for index in range(keys)]
