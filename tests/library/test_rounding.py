import gguf
import pytest
import torch

from factpatch.models.editing.edit import edit
from factpatch.models.editors.base import Editor
from factpatch.models.lm.patch import Patch
from factpatch.models.specs.edits import NO_GATES, EditSpec
from factpatch.models.specs.options import Options
from factpatch.models.verify.answers import ask
from factpatch.models.verify.rounding import on_grid, rounded_values
from tests.library.helpers import FRANCE, committed, easy, same_weights, snapshot, tiny


@pytest.mark.parametrize(("bits", "kind"), [(4, "Q4_0"), (8, "Q8_0")])
def test_the_grids_are_those_of_llama_cpp(bits, kind):
    matrix, kind = (
        torch.randn(8, 64, generator=torch.Generator().manual_seed(0)),
        gguf.GGMLQuantizationType[kind],
    )
    matrix[0] = 0
    theirs = torch.tensor(gguf.dequantize(gguf.quantize(matrix.numpy(), kind), kind))
    # Their scales have only 16 bits.
    assert torch.allclose(on_grid(matrix, bits), theirs, rtol=1e-3)


def test_a_fact_that_a_rounding_loses_is_written_again_until_it_survives():
    base = tiny().revision()
    firm = committed(base, easy(FRANCE))[1].patches[0]
    name = base.lm.name(0, base.lm.architecture.down)
    # No prompt uses this neuron, but its huge weights leave their neighbours no bits.
    silenced, spike = torch.zeros(256), torch.zeros(256, 64)
    silenced[::32], spike[::32] = -1e3, 1e3
    brittle = Patch(dense={name: spike, "transformer.h.0.mlp.c_fc.bias": silenced})
    brittle += Patch(dense={name.replace("h.0", "h.1"): spike, "transformer.h.1.mlp.c_fc.bias": silenced})
    undone = Patch(dense={each: -change for each, change in brittle.dense.items()})
    editor = Editor(
        "brittle", lambda *_: firm + brittle, stronger=lambda same: same, repair=lambda *_: undone
    )

    def tried(rounding, **options):
        checks = NO_GATES.model_copy(update={"held": 1, "rounding": rounding})
        spec = EditSpec(facts=[FRANCE], checks=checks).model_copy(update={"options": Options(**options)})
        return edit(base, spec, editor=editor)

    def survives(report, patch):
        lm = base.drafting(patch).load()
        with lm.weights.replaced(rounded_values(lm, "4bit")):
            return ask(lm, [report.facts[0].written()])[0].holds

    before = snapshot(base.load())
    assert not survives(*tried(None))
    assert tried("4bit", retries=0)[0].reason == "Only 0% of the facts hold, and 100% must."
    assert survives(*tried("4bit"))
    assert same_weights(base.load(), before)
