"""Rows of tokens as a tree, in which a prefix that rows share is there once."""

from collections.abc import Hashable, Mapping, Sequence


class Tree:
    """`paths[row][position]` is the node that holds that token."""

    def __init__(
        self, rows: Sequence[Sequence[int]], marks: Sequence[Mapping[int, Hashable]] | None = None
    ) -> None:
        """Rows share a node only while their marks, by position, agree too."""
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.paths: list[list[int]] = []
        children: dict[tuple[int, int, Hashable], int] = {}
        for index, row in enumerate(rows):
            marked = marks[index] if marks else {}
            node, path = -1, []
            for position, token in enumerate(row):
                node = children.setdefault((node, token, marked.get(position)), len(self.tokens))
                if node == len(self.tokens):
                    self.tokens.append(token)
                    self.positions.append(position)
                path.append(node)
            self.paths.append(path)


def padded(rows: Sequence[list[int]]) -> list[list[int]]:
    """Each row filled with its last item, which causal attention then never sees."""
    width = max(map(len, rows))
    return [row + row[-1:] * (width - len(row)) for row in rows]
