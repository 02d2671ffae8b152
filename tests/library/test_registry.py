from typing import get_args

from factpatch.models.editors.registry import EDITORS
from factpatch.models.specs.options import OPTIONS, AnyOptions, AutoOptions, EditorName, Method


def test_the_specs_name_the_registered_editors_and_their_options():
    assert {"auto": AutoOptions} | {name: editor.options for name, editor in EDITORS.items()} == OPTIONS
    assert get_args(EditorName) == tuple(EDITORS)
    assert get_args(Method) == ("auto", *EDITORS)
    assert set(get_args(AnyOptions)) == set(OPTIONS.values())
