from tests.hub.conftest import demogen, hub  # noqa: F401 (fixtures)
from tests.llm_eval.conftest import adapter, llama, make_data, supported, toy  # noqa: F401 (fixtures)
