"""All that ships with a saved model. Importing it registers the Auto classes and the pipeline."""

from transformers import AutoConfig, AutoModel, AutoModelForSeq2SeqLM, AutoProcessor
from transformers.pipelines import PIPELINE_REGISTRY

from .configuration_demogen import (
    BootstrapConfig,
    DemoGenConfig,
    GeneratorConfig,
    InContextConfig,
    SupportSettings,
)
from .modeling_bundle import DemoGenModel
from .modeling_parts import BootstrapModel, GeneratorModel, InContextModel
from .parts import Composer, Draft, Proposer, Solver, Vote
from .pipeline_demogen import TASK as _TASK
from .pipeline_demogen import DemoGenPipeline
from .processing_demogen import DemoGenCollator, DemoGenProcessor
from .records import DemoGenError, InputError

__all__ = [
    "BootstrapConfig",
    "BootstrapModel",
    "Composer",
    "DemoGenCollator",
    "DemoGenConfig",
    "DemoGenError",
    "DemoGenModel",
    "DemoGenPipeline",
    "DemoGenProcessor",
    "Draft",
    "GeneratorConfig",
    "GeneratorModel",
    "InContextConfig",
    "InContextModel",
    "InputError",
    "Proposer",
    "Solver",
    "SupportSettings",
    "Vote",
]

for _config, _model, _auto in (
    (GeneratorConfig, GeneratorModel, AutoModelForSeq2SeqLM),
    (BootstrapConfig, BootstrapModel, AutoModelForSeq2SeqLM),
    (InContextConfig, InContextModel, AutoModelForSeq2SeqLM),
    (DemoGenConfig, DemoGenModel, AutoModel),
):
    AutoConfig.register(_config.model_type, _config)
    _auto.register(_config, _model)
    AutoProcessor.register(_config, DemoGenProcessor)

PIPELINE_REGISTRY.register_pipeline(_TASK, pipeline_class=DemoGenPipeline, pt_model=DemoGenModel)
# `pipeline()` prefers the code that a config names to a registered class, and asks for leave to run it.
# Hiding the entry makes it use the installed code, as the Auto classes do.
DemoGenConfig.custom_pipelines = property(lambda config: {}, lambda config, value: None)
