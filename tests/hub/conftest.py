import copy
import functools
import shutil
import sys
import threading
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
import transformers
from huggingface_hub import constants

from demogen import cli
from demogen.train.provenance import note_provenance
from modeling_demogen import (
    BootstrapConfig,
    BootstrapModel,
    DemoGenModel,
    GeneratorConfig,
    GeneratorModel,
    InContextConfig,
    InContextModel,
    SupportSettings,
)
from modeling_demogen.episodes import END
from tests.hub.stand_in import StandInHub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """An empty stand-in Hub. The clients in this process, and in its children, reach nothing else."""
    server = StandInHub()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for name, value in (server.environment() | {"HF_HOME": str(tmp_path / "home")}).items():
        monkeypatch.setenv(name, value)
    # The clients read the environment once, on import.
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_OFFLINE": False,
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)
    monkeypatch.setattr(transformers.utils.hub, "_hf_api", None, raising=False)
    retries = sys.modules["huggingface_hub.utils._http"]
    monkeypatch.setattr(retries, "time", SimpleNamespace(**vars(retries.time) | {"sleep": lambda _: None}))
    monkeypatch.chdir(tmp_path)
    huggingface_hub.close_session()
    yield server
    huggingface_hub.close_session()
    server.shutdown()
    server.server_close()
    assert server.strays == []


@pytest.fixture
def demogen(capsys):
    """Run a command. Gives its output, or with `fails` its error message."""

    def run(*arguments, fails=False):
        capsys.readouterr()
        if not fails:
            cli.main(list(map(str, arguments)))
            return capsys.readouterr().out
        with pytest.raises(SystemExit, match="1"):
            cli.main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert printed.out == ""
        return printed.err.split("demogen: error: ")[1]

    return run


@pytest.fixture(scope="session")
def data(small_gscan):
    return small_gscan


@pytest.fixture(scope="session")
def processor(gscan_processor):
    return gscan_processor


@pytest.fixture(scope="session")
def queries(data):
    return list(data.rows("train", 5, columns=["id", "instruction", "state"]))


@pytest.fixture(scope="session")
def make_bundle(processor, data):
    @functools.cache
    def make(generator=True, icl=True, **config):
        torch.manual_seed(0)
        size = processor.model_sizes() | {
            "hidden_size": 16,
            "num_attention_heads": 2,
            "max_output_tokens": 12,
        }
        size |= {"encoder_layers": 1, "decoder_layers": 1}
        bundle = DemoGenModel.from_parts(
            GeneratorModel(GeneratorConfig(**size)) if generator else None,
            BootstrapModel(BootstrapConfig(**size)),
            InContextModel(InContextConfig(**size)) if icl else None,
            processor,
            SupportSettings(count=3, samples=8, ranking="likelihood"),
            **config,
        )
        # Output projections start at zero, and would hide every other weight.
        for weight in bundle.parameters():
            torch.nn.init.normal_(weight, std=0.3)
        # A random bootstrap never ends an answer, which would leave every query without supports.
        rows = data.rows("train", 16, columns=["instruction", "state", "actions"])
        batch = processor([row | {"actions": row["actions"][-2:]} for row in rows])
        optimizer = torch.optim.Adam(bundle.bootstrap.parameters(), lr=0.03)
        for step in range(1, 201):
            bundle.bootstrap(**batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if step % 20 == 0 and all(END in tokens for tokens in bundle.bootstrap.generate(**batch)):
                note_provenance(bundle, data, processor)
                return bundle
        pytest.fail("the bootstrap did not learn to end its answers")

    return lambda **options: copy.deepcopy(make(**options))


@pytest.fixture
def bundle(make_bundle):
    return make_bundle()


@pytest.fixture(scope="session")
def saved_once(make_bundle, tmp_path_factory):
    make_bundle().save_pretrained(folder := tmp_path_factory.mktemp("saved"))
    return folder


@pytest.fixture
def saved(saved_once, tmp_path):
    return shutil.copytree(saved_once, tmp_path / "run" / "model")
