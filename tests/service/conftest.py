import shutil
import uuid
from dataclasses import replace

import pytest

from factpatch.app.settings import PREFIX, Settings
from factpatch.models.editors.registry import EDITORS
from factpatch.models.probes import probes
from tests.service import servers
from tests.service.s3 import confine, dead_end
from tests.service.site import open_site
from tests.tiny import save_tiny


@pytest.fixture(scope="session", autouse=True)
def _no_outside_settings():
    """A developer's own variables must not point a test at a real database or bucket."""
    with pytest.MonkeyPatch.context() as patch, dead_end() as nowhere:
        for name in [*Settings.model_fields, "url"]:
            patch.delenv(PREFIX + name.upper(), raising=False)
        patch.setenv(f"{PREFIX}PREPARE", "false")
        confine(patch, nowhere)
        yield


@pytest.fixture(scope="module", autouse=True)
def _short_audits():
    """Rehearsals and controls are most of an audit's time. The library's tests have more of both."""
    with pytest.MonkeyPatch.context() as patch:
        for name, editor in EDITORS.items():
            patch.setitem(EDITORS, name, replace(editor, rehearsal=replace(editor.rehearsal, edits=4)))
        patch.setattr("factpatch.models.audit.controls.probes", lambda split: probes(split)[::4])
        yield


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """The model root. `a/tiny` and `b/tiny` differ in their weights; `chat` has a template."""
    root = tmp_path_factory.mktemp("checkpoints")
    save_tiny(root / "a/tiny")
    save_tiny(root / "b/tiny", seed=1)
    save_tiny(root / "chat", "llama", chat=True)
    return root


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def sqlite_site(tmp_path_factory, checkpoints):
    with open_site(tmp_path_factory.mktemp("sqlite"), checkpoints) as site:
        yield site


@pytest.fixture(scope="session")
def postgresql_site(tmp_path_factory, checkpoints, postgres):
    with open_site(tmp_path_factory.mktemp("pg"), checkpoints, database_url=postgres.new_database()) as site:
        yield site


@pytest.fixture(params=["sqlite", "postgresql"])
def site(request):
    """Shared between tests, so that statistics are collected once. A test leaves no job behind."""
    site = request.getfixturevalue(f"{request.param}_site")
    yield site
    site.clear()


@pytest.fixture
def api(site):
    return site.api


@pytest.fixture
def model(site, checkpoints):
    """A new model at revision 0, whose statistics are ready."""
    name = site.register(checkpoints / "a/tiny")
    if not site.has_statistics:
        site.edit(site.register(checkpoints / "a/tiny"))
        site.has_statistics = True
    return name


@pytest.fixture
def unseen(checkpoints):
    """A checkpoint with a digest of its own, for which nothing has been built."""
    folder = shutil.copytree(checkpoints / "a/tiny", checkpoints / uuid.uuid4().hex)
    (folder / "generation_config.json").write_text(f'{{"_origin": "{folder.name}"}}')
    return folder
