"""A busy Hub is no missing file, and a machine's failure is no damage."""

import pytest
import torch
from huggingface_hub import HfApi, constants, snapshot_download
from transformers import PreTrainedModel

from modeling_demogen import DemoGenModel, InputError
from modeling_demogen.hub import SavedFiles
from modeling_demogen.teaching import Usage
from tests.helpers import TRAINED_BUNDLE
from tests.hub.stand_in import refuse


@pytest.fixture
def pushed(hub, bundle):
    bundle.usage = Usage({"walk": {"to"}})
    bundle.push_to_hub("me/bundle")
    return bundle


@pytest.mark.parametrize(
    ("status", "name"), [(429, "usage.json"), (503, "generation_config.json"), (503, "adapter_config.json")]
)
def test_a_busy_hub_is_an_error_and_a_later_load_is_whole(pushed, monkeypatch, status, name):
    with monkeypatch.context() as busy:
        refuse(busy, "snapshot", status, "Busy", where=name)
        with pytest.raises(InputError, match=f"cannot be read: .*HTTP {status}"):
            DemoGenModel.from_pretrained("me/bundle")
    if name == "usage.json":  # the weights are in the cache by now
        with pytest.raises(InputError, match="cannot be read"):
            DemoGenModel.from_pretrained("me/bundle", local_files_only=True)
    assert DemoGenModel.from_pretrained("me/bundle").usage == pushed.usage


@pytest.mark.parametrize("download", [DemoGenModel.from_pretrained, snapshot_download])
def test_what_is_in_the_cache_loads_offline(hub, pushed, monkeypatch, download):
    download("me/bundle")
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert DemoGenModel.from_pretrained("me/bundle").usage == pushed.usage
    assert hub.requests == []


def test_a_push_during_a_load_gives_no_mixture(pushed, monkeypatch):
    check_model = SavedFiles.check_model

    def overtaken(files, *arguments):
        found = check_model(files, *arguments)
        for name in ("usage.json", "model.safetensors"):
            HfApi().upload_file(path_or_fileobj=b"another", path_in_repo=name, repo_id="me/bundle")
        return found

    monkeypatch.setattr(SavedFiles, "check_model", overtaken)
    assert DemoGenModel.from_pretrained("me/bundle").usage == pushed.usage


@pytest.mark.parametrize(
    ("failure", "raised"),
    [
        (MemoryError(), MemoryError),
        (torch.OutOfMemoryError("CUDA out of memory"), torch.OutOfMemoryError),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), InputError),
        (OSError(12, "Cannot allocate memory"), InputError),
        (AssertionError("Torch not compiled with CUDA enabled"), InputError),
        (TypeError("unexpected keyword argument 'devise'"), InputError),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_failure_of_the_machine_is_not_called_damage(monkeypatch, failure, raised):
    def fail(*_, **__):
        raise failure

    monkeypatch.setattr(PreTrainedModel, "from_pretrained", classmethod(fail))
    with pytest.raises(raised) as caught:
        DemoGenModel.from_pretrained(TRAINED_BUNDLE)
    assert "damaged" not in str(caught.value) and str(failure) in str(caught.value)


def test_a_model_is_never_spread_over_devices(saved, tmp_path):
    """With this little room, the library would put some of the layers on the disk."""
    room = {"max_memory": {"cpu": 30_000}, "offload_folder": tmp_path / "offloaded"}
    bundle = DemoGenModel.from_pretrained(saved, device_map="auto", **room)
    assert len({weight.device for weight in bundle.parameters()}) == 1
    assert bundle.device.type != "meta"
    with pytest.raises(InputError, match="several devices"):
        DemoGenModel.from_pretrained(saved, device_map={"bootstrap": 0, "generator": 1, "icl": 1})
