"""MALMEN (Tan et al. 2024): as MEND, but least squares reconcile the changes that many facts want.

dᵢ = −η (kᵢᵀk̃ᵢ) g̃ᵢ,   Δ = D (KᵀK + λI)⁻¹Kᵀ
"""

from factpatch.models.editors.base import Rehearsal
from factpatch.models.editors.hypernetwork.editor import hypernetwork_editor

EDITOR = hypernetwork_editor("malmen", strength=0.25, rehearsal=Rehearsal(edits=48, held_out=0.75))
