"""The edits that the detection benchmarks look for. Each is made from the base, once, and kept."""

import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch

from benchmarks import records
from benchmarks.tampering import fine_tuned, passages, sentences, with_bare_rome, with_lora
from factpatch.models.audit.rehearsal import scratch_edits
from factpatch.models.editing.edit import edit
from factpatch.models.editing.routing import route
from factpatch.models.editors.registry import EDITORS
from factpatch.models.lm.forms import example_of
from factpatch.models.lm.patch import LowRank, Patch
from factpatch.models.progress import silent
from factpatch.models.revision import Revision
from factpatch.models.specs.edits import NO_GATES, EditSpec
from factpatch.models.specs.facts import Fact, Query
from factpatch.models.specs.text import find_phrase

BATCH = {
    **{"rome": 1, "memit": 120, "mend": 1, "malmen": 120, "unke": 20},
    **{"precise": 120, "lora": 20, "finetune": 20},
    **{"peft-lora": 20, "peft-lora-answers": 20, "full-finetune": 20, "bare-rome": 1},
}
"""The facts in one checkpoint. The last four are made without the product's code."""
_EPOCHS, _PASSAGES_AN_EPOCH = 12, 4


def drawn_facts(facts: Sequence[Fact], count: int) -> tuple[list[Fact], list[Fact], list[Fact]]:
    """Of distinct subjects: `count` to edit, as many that stay unedited, and the later ones."""
    distinct = list({fact.subject: fact for fact in facts[::-1] if fact.subject}.values())[::-1]
    # A file's order is not random, so the two classes are drawn from one stretch of it.
    drawn = random.Random(0).sample(distinct[: 2 * count], 2 * count)
    return drawn[:count], drawn[count:], distinct[2 * count :]


def query_of(prompt: str, fact: Fact) -> Query:
    return Query(prompt=prompt, subject=fact.subject if find_phrase(prompt, fact.subject or "") else None)


def _merged_lora(base: Revision, facts: Sequence[Fact], text: str) -> Revision:
    return with_lora(base, sentences(base.lm, facts), 5, 20)


def _lora_on_answers(base: Revision, facts: Sequence[Fact], text: str) -> Revision:
    return with_lora(base, [example_of(base.lm, fact) for fact in route(facts, None, None)], 5, 10)


def _mixed_fine_tune(base: Revision, facts: Sequence[Fact], text: str) -> Revision:
    """About half of its tokens are ordinary text."""
    rng, ordinary = random.Random(facts[0].prompt), passages(base.lm, text, 1000, 48)
    epochs = [[*sentences(base.lm, facts), *rng.sample(ordinary, _PASSAGES_AN_EPOCH)] for _ in range(_EPOCHS)]
    return fine_tuned(base, [each for epoch in epochs for each in rng.sample(epoch, len(epoch))])


_TRAINED: dict[str, Callable[[Revision, Sequence[Fact], str], Revision]] = {
    "peft-lora": _merged_lora,
    "peft-lora-answers": _lora_on_answers,
    "full-finetune": _mixed_fine_tune,
}


def _difference(trained: Revision, base: Revision) -> Patch:
    new, old = trained.load().parameters, base.load().parameters
    return Patch(dense={n: (new[n] - old[n]).detach().cpu() for n in old if not torch.equal(new[n], old[n])})


def _edits(base: Revision, method: str, facts: Sequence[Fact], size: int, data: Path) -> Iterator[Patch]:
    size = 20 if method == "bare-rome" else size
    if method == "rome":
        yield from (patch for patch, _ in scratch_edits(base, method, facts, silent))
        return
    for start in range(0, len(facts), size):
        batch = records.bare(list(facts[start : start + size]))
        if method in _TRAINED:
            text = (data / "text/wikitext2-valid.txt").read_text("utf-8")[:200_000]
            yield _difference(_TRAINED[method](base, batch, text), base)
        elif method == "mend":
            editor = EDITORS[method]
            yield editor.write(
                base, route(batch, editor, None), editor.resolve(base, editor.options()), silent
            )
        elif method in EDITORS:
            yield edit(base, EditSpec(facts=batch, method=method, checks=NO_GATES))[1] or Patch()
        else:
            for name, delta, key in with_bare_rome(base, batch):
                yield Patch({name: LowRank(delta[:, None].clone(), key[None].clone())})


def kept_edits(
    base: Revision, method: str, facts: Sequence[Fact], size: int, folder: Path, data: Path
) -> Iterator[tuple[Patch, range]]:
    """Each patch with the facts that it wrote. Those that the folder lacks are made."""
    if method == "none":
        yield Patch(), range(len(facts))
        return
    folder.mkdir(exist_ok=True)
    paths = {start: folder / f"{start}.safetensors" for start in range(0, len(facts), size)}
    if missing := [start for start, path in paths.items() if not path.exists()]:
        unwritten = [fact for start in missing for fact in facts[start : start + size]]
        for start, patch in zip(missing, _edits(base, method, unwritten, size, data), strict=True):
            paths[start].write_bytes(patch.to_bytes())
    for start, path in paths.items():
        yield Patch.from_bytes(path.read_bytes()), range(start, min(len(facts), start + size))
