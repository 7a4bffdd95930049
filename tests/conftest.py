import pytest

pytest.register_assert_rewrite("kit")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    """Away from the repository's own microdeploy.toml, and from its build folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def _shared_child():
    from kit.thrift import SharedChild

    child = SharedChild()
    yield child
    child.end()


@pytest.fixture(autouse=True)
def _thrifty_validation(request, monkeypatch, _shared_child):
    """Except where `validate` itself is the subject."""
    from kit.thrift import be_thrifty

    if request.path.parent.name != "validate":
        be_thrifty(monkeypatch, _shared_child)


@pytest.fixture
def classifier(tmp_path):
    from kit.networks import small_classifier

    return small_classifier(tmp_path / "classifier.tflite")
