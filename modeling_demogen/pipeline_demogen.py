"""`pipeline("demogen", model=...)`: the bundle behind the interface that `transformers` users know."""

from collections.abc import Iterable, Mapping
from typing import Any

from transformers import Pipeline

from .records import InputError

TASK = "demogen"
# The entry of config.json by which `transformers` finds this class where our package is absent.
CUSTOM_PIPELINES = {TASK: {"impl": "pipeline_demogen.DemoGenPipeline", "pt": ["AutoModel"]}}
_OPTIONS = ("seed", "allow_unknown_words", "strict", "validator", "n_best")


class DemoGenPipeline(Pipeline):
    """Answers one query with one record, or several with a list, as `DemoGenModel.predict` does."""

    # The bundle brings its own processor.
    _load_processor = _load_tokenizer = False
    _load_image_processor = _load_video_processor = _load_feature_extractor = False

    def __call__(self, inputs: Any, **options: Any) -> Any:
        # The base class feeds a list row by row. Rounding depends on the batch, so the bundle must cut it.
        options = {
            name: value for name, value in options.items() if name not in ("batch_size", "num_workers")
        }
        _, forward_options, _ = self._sanitize_parameters(**options)
        return self.run_single(inputs, {}, self._forward_params | forward_options, {})

    def _sanitize_parameters(
        self, local_files_only: bool = False, **options: Any
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        # `pipeline()` hands `local_files_only` on after it has used it.
        if unknown := options.keys() - _OPTIONS:
            raise InputError(f"the pipeline has no option {min(unknown)!r}; it takes {', '.join(_OPTIONS)}")
        return {}, {name: value for name, value in options.items() if value is not None}, {}

    def preprocess(self, inputs: Any) -> Any:
        is_many = isinstance(inputs, Iterable) and not isinstance(inputs, Mapping | str)
        return list(inputs) if is_many else inputs

    def _forward(self, queries: Any, seed: int | None = None, **options: Any) -> Any:
        return self.model.predict(queries, seed, **options)

    def postprocess(self, predictions: Any) -> Any:
        return predictions

    def save_pretrained(self, save_directory: Any, **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> str:
        return self.model.push_to_hub(repo_id, **kwargs)
