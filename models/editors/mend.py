"""MEND (Mitchell et al. 2022): a trained network turns each fact's gradient into a low-rank update.

    Δ = −α Σ g̃ k̃ᵀ

It is trained on one fact at a time.
"""

from factpatch.models.editors.base import Rehearsal
from factpatch.models.editors.hypernetwork.editor import hypernetwork_editor

EDITOR = hypernetwork_editor(
    "mend", strength=0.6, rehearsal=Rehearsal(edits=32, held_out=1, one_at_a_time=True)
)
