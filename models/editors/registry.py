"""Every editor, by name. Each also has a row in `specs.options.OPTIONS`."""

from factpatch.models.editors import finetune, lora, malmen, memit, mend, precise, rome, unke

EDITORS = {
    editor.name: editor
    for editor in (
        rome.EDITOR,
        memit.EDITOR,
        mend.EDITOR,
        malmen.EDITOR,
        unke.EDITOR,
        precise.EDITOR,
        lora.EDITOR,
        finetune.EDITOR,
    )
}
