"""Which column holds which field."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import get_origin

from factpatch.app.intake.limits import unreadable
from factpatch.models.specs.evaluations import Case
from factpatch.models.specs.suites import Test

# Each field's names, in tiers. A column of an earlier tier wins: beside `new_answer`, `answer` is not read.
_NAMES = {
    "prompt": ["prompt prompts", "question questions src query statement input", "template"],
    "target": [
        "target targets target_new new_target new_answer answer_new alt new_value new_object",
        "correct_answer expected_answer",
        "answer attribute object completion response output",
        "answers",
    ],
    "subject": ["subject subjects", "entity concept"],
    "previous": [
        "previous previous_answer old_answer answer_old target_true target_old old_target old_value",
        "ground_truth true_answer original_answer current_answer",
    ],
    "paraphrases": [
        "paraphrase paraphrases paraphrase_prompt paraphrase_prompts rephrase rephrases rephrase_prompt "
        "rephrase_prompts para_question paraphrased_question"
    ],
    "neighbors": [
        "neighbor neighbors neighbour neighbours neighborhood_prompts neighbourhood_prompts locality_prompt"
    ],
    "wordings": ["wording wordings"],
    "protect": ["protect protect_prompt protect_prompts"],
    "form": ["form"],
    "system_prompt": ["system_prompt"],
    "aliases": ["alias aliases"],
    "ref": ["ref", "id case_id known_id", "reference key ticket"],
    "choices": ["choices options"],
    "must_say": ["must_say should_say"],
    "must_not_say": ["must_not_say should_not_say never_say"],
    "must_stay": ["must_stay should_stay"],
    "earlier": ["earlier earlier_turn earlier_turns"],
}
LISTS = {
    name
    for name, field in (Case.model_fields | Test.model_fields).items()
    if get_origin(field.annotation) is list
}
TESTS_ONLY = Test.model_fields.keys() - Case.model_fields.keys()
LONGEST_NAME = 200
_MOST_COLUMNS = 50
Columns = dict[str, list[str]]


@lru_cache(4096)
def key(name: str) -> str:
    """`Target New`, `target_new` and `targetNew` are one name."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


_FIELDS = {
    key(name): (field, tier)
    for field, tiers in _NAMES.items()
    for tier, names in enumerate(tiers)
    for name in names.split()
}


def _field(name: str, chosen: Mapping[str, str]) -> tuple[str, int] | None:
    if len(name) > LONGEST_NAME:
        return None
    for field, column in chosen.items():
        if key(column) == key(name):
            return field, -1
    # A note in brackets, as in `Subject (optional)`, and a list's number, as in `paraphrase 2`.
    bare = key(re.sub(r"\(.*\)|\[.*\]", "", name))
    numbered = _FIELDS.get(bare.rstrip("0123456789"))
    return numbered if numbered and numbered[0] in LISTS else _FIELDS.get(bare)


def check_choice(chosen: Mapping[str, str]) -> None:
    if unknown := chosen.keys() - _NAMES.keys():
        raise unreadable(
            f"There is no field {min(unknown)!r}. The fields are {', '.join(_NAMES)}.", "columns"
        )


def fields_named(names: Iterable[str], chosen: Mapping[str, str]) -> set[str]:
    return {found[0] for name in names if (found := _field(name, chosen))}


def lists_subjects(names: Iterable[str], chosen: Mapping[str, str]) -> bool:
    """Whether these columns hold a scan's candidates, and no facts."""
    return fields_named(names, chosen) - {"ref"} == {"subject"}


def match(names: Iterable[str], chosen: Mapping[str, str]) -> Columns:
    """The columns of each field. `chosen` is the user's own choice of column for some fields."""
    tiers: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in names:
        if found := _field(name, chosen):
            tiers[found[0]][found[1]].append(name)
    for field, column in chosen.items():
        if -1 not in tiers[field]:
            raise unreadable(f"The file has no column {column!r} for the {field}.", "columns")
    columns = {field: found[min(found)] for field, found in tiers.items()}
    for field, found_in in columns.items():
        if len(found_in) > _MOST_COLUMNS:
            raise unreadable(f"{len(found_in):,} columns hold {field}, and {_MOST_COLUMNS} may.")
        if len(found_in) > 1 and field not in LISTS:
            raise unreadable(
                f"Both {found_in[0]!r} and {found_in[1]!r} could be the {field}. "
                f"Rename one, or choose with `columns`, as in {field}={found_in[0]}."
            )
    return columns


def no_prompt(names: Iterable[object]) -> Exception:
    shown = ", ".join(repr(str(name)[:40]) for name, _ in zip(names, range(8), strict=False))
    return unreadable(
        f"No column is named as the prompt; the file starts with {shown}. Add a header with `prompt` and "
        "`target`, or name your columns with `columns`, as in prompt=Frage. A scan needs only `subject`."
    )
