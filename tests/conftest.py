import pytest

pytest.register_assert_rewrite("kit")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    """Away from the repository's own microdeploy.toml, and from its build folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def classifier(tmp_path):
    from kit.networks import small_classifier

    return small_classifier(tmp_path / "classifier.tflite")
