import pytest

from glotfit.data import load_corpus
from glotfit.tasks.tag.data import DATA_SPEC
from glotfit.tasks.tag.settings import TagSettings


@pytest.fixture
def load(tmp_path):
    """The corpus of a file, which is written first if it has `content`."""

    def load(name, content=None, **settings):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode())
        return load_corpus(
            DATA_SPEC, [str(tmp_path / name)], TagSettings.parse(settings), workdir=tmp_path / "work"
        )

    return load
