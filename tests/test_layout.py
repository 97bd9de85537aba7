import pytest

from tests.reference import ROOT

MOST_MODULES = 28


@pytest.mark.parametrize("top", ["modeling_demogen", "datasets_scripts", "llm_eval", "train", "src/demogen"])
def test_no_source_folder_is_crowded(top):
    folders = {path.parent for path in (ROOT / top).rglob("*.py")}
    assert folders
    counts = {str(folder.relative_to(ROOT)): len(list(folder.glob("*.py"))) for folder in folders}
    assert {name: count for name, count in counts.items() if count > MOST_MODULES} == {}
