"""Every editor, by name."""

from functools import partial

from factpatch.models.editors.base import Editor
from factpatch.models.editors.hypernetwork.editor import (
    HypernetworkSettings,
    hypernetwork_settings,
    predict_patch,
)
from factpatch.models.editors.locate_edit.refining import refine
from factpatch.models.editors.locate_edit.settings import locate_edit_settings
from factpatch.models.editors.locate_edit.update import LocateEditSettings
from factpatch.models.editors.memit import memit
from factpatch.models.editors.rome import rome
from factpatch.models.editors.unke import UnkeSettings, unke, unke_settings

EDITORS = {
    editor.name: editor
    for editor in (
        Editor(
            "rome",
            rome,
            partial(locate_edit_settings, "rome"),
            LocateEditSettings.stronger,
            refine,
            needs_subject=True,
        ),
        Editor(
            "memit",
            memit,
            partial(locate_edit_settings, "memit"),
            LocateEditSettings.stronger,
            refine,
            needs_subject=True,
        ),
        Editor("mend", predict_patch, partial(hypernetwork_settings, "mend"), HypernetworkSettings.stronger),
        Editor(
            "malmen", predict_patch, partial(hypernetwork_settings, "malmen"), HypernetworkSettings.stronger
        ),
        Editor("unke", unke, unke_settings, UnkeSettings.stronger),
    )
}
