"""Runs a pretrained backbone separately from the head, so that each image passes through it once."""

from __future__ import annotations

import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from zlib_ng.zlib_ng import crc32

from glassnet.backends import Function, select_backend
from glassnet.backends.execution_config import ExecutionConfig
from glassnet.data import Progress
from glassnet.graph import Node, Variable
from glassnet.graph.node import Array, Constant
from glassnet.graph.traversal import sort_topologically
from glassnet.training.backbone_split import BackboneSplit
from glassnet.training.inference import BatchPredictor, Postprocessor
from glassnet.training.input_spec import bind_inputs
from glassnet.training.network import Network
from glassnet.training.objective import EncodedData, Objective
from glassnet.utils.locks import import_lock

if TYPE_CHECKING:
    from glassnet.training.fit_data import FitData

_BATCH_SIZE = 8
_CHUNK_LENGTH = 64  # images that are in memory at once


@dataclass
class _FeatureCache:
    progress: Progress | None = None
    functions: dict[Hashable, tuple[FeatureExtractor, Function]] = field(default_factory=dict)
    """By the backbone's checksum and the input's dtype, with the extractor whose variables each reads."""
    features: dict[Hashable, dict[Hashable, Array]] = field(default_factory=dict)
    """By the backbone's checksum, and then by image."""


_current_cache: ContextVar[_FeatureCache | None] = ContextVar("feature_cache", default=None)


@contextmanager
def reuse_features(progress: Progress | None = None) -> Iterator[None]:
    """Inside the block, models with the same frozen backbone share its compiled code and each image's features."""
    cache = _current_cache.get() or _FeatureCache()
    token = _current_cache.set(replace(cache, progress=progress or cache.progress))
    try:
        yield
    finally:
        _current_cache.reset(token)


class FeatureExtractor:
    def __init__(self, split: BackboneSplit, execution_config: ExecutionConfig) -> None:
        self._split, self._execution_config = split, execution_config
        self._nodes = sort_topologically([split.features])
        self._functions: dict[str, Function] = {}
        self._checksum: tuple[int, Hashable] | None = None

    def compute_features(self, images: Array, *, is_converted: bool = False) -> Array:
        """Returns shape (sample_count, feature_count). `is_converted` is as in `EncodedData`."""
        cache = _current_cache.get() if self._split.is_frozen else None
        keys: Sequence[Hashable] = range(len(images))
        features_by_key: dict[Hashable, Array] = {}
        if cache and not self._split.input.scaler:
            keys, features_by_key = _list_image_keys(images), cache.features.setdefault(self._get_checksum(), {})
        missing_indices = np.array([index for index, key in enumerate(keys) if key not in features_by_key], np.intp)
        for start in range(0, len(missing_indices), _CHUNK_LENGTH):
            indices = missing_indices[start : start + _CHUNK_LENGTH]
            chunk = images[indices] if is_converted else self._split.input.convert(images[indices], row_offset=start)
            features_by_key.update(zip((keys[index] for index in indices), self.run_backbone(chunk)[0], strict=True))
            if cache and cache.progress:
                cache.progress("Computing features", start + len(indices), len(missing_indices))
        features = np.array([features_by_key[key] for key in keys], np.float32)
        return features.reshape(len(keys), self._split.features.shape[1] or 0)

    def run_backbone(self, images: Array) -> list[Array]:
        """Returns the features and the feature maps of `images`, which are a result of `ModelInput.convert`."""
        function = self._get_function(self._split.input.get_feed_dtype(images))
        return list(function.over_batches(np.asarray(images), batch_size=_BATCH_SIZE))

    def extract_fit_data(self, data: FitData) -> FitData:
        """Returns `data` with features in place of the images."""
        start_time = time.perf_counter()
        arrays = {id(part.x[0]): part.x[0] for part in (data.training, *data.evaluation_sets.values())}
        features = {key: self.compute_features(images, is_converted=True) for key, images in arrays.items()}
        evaluation_sets = {
            prefix: replace(part, x=[features[id(part.x[0])]]) for prefix, part in data.evaluation_sets.items()
        }
        training = replace(data.training, x=[features[id(data.training.x[0])]])
        seconds = time.perf_counter() - start_time
        return replace(
            data, training=training, evaluation_sets=evaluation_sets, source=data, extraction_seconds=seconds
        )

    def _get_function(self, dtype: str) -> Function:
        if dtype not in self._functions:
            binding = self._split.input.create_binding(dtype)
            outputs = bind_inputs([self._split.features, self._split.feature_map], [binding])
            self._functions[dtype] = self._execution_config.create_function([binding.placeholder], outputs)
        if not ((cache := _current_cache.get()) and self._split.is_frozen):
            return self._functions[dtype]
        key = self._get_checksum(), dtype
        # The owner's weights may have been assigned since it shared its function.
        if key not in cache.functions or cache.functions[key][0]._get_checksum() != key[0]:
            cache.functions[key] = self, self._functions[dtype]
        return cache.functions[key][1]

    def _get_checksum(self) -> Hashable:
        """Identifies the operations, the weights and where they run."""
        version = sum(node.version for node in self._nodes if isinstance(node, Variable))
        if self._checksum is None or self._checksum[0] != version:
            checksum = 0
            for node in self._nodes:
                content = node.value.data if isinstance(node, Variable | Constant) else repr(node.primitive).encode()
                checksum = crc32(content, checksum)
            config = self._execution_config
            self._checksum = version, (checksum, replace(config, backend=select_backend(config.backend, config.device)))
        return self._checksum[1]


class BackbonePredictor(BatchPredictor):
    """Uses the same compiled backbone as training does."""

    def __init__(
        self, network: Network, nodes: Sequence[Node], split: BackboneSplit, execution_config: ExecutionConfig
    ) -> None:
        super().__init__(network, nodes, execution_config)
        self.split, self.extractor = split, FeatureExtractor(split, execution_config)
        self._head = BatchPredictor(split.head, split.head.outputs, execution_config)

    def predict(
        self, x: Sequence[Array], postprocessors: Sequence[Postprocessor], members: Array | None = None
    ) -> list[Array]:
        return self._head.predict([self.extractor.compute_features(x[0])], postprocessors, members)

    def evaluate(
        self, objective: Objective, data: EncodedData, precomputed: Sequence[Array] | None = None
    ) -> dict[str, float]:
        features = np.zeros((len(data.x[0]), self.split.features.shape[1] or 0), np.float32)
        if precomputed is None:
            selected = self.extractor.compute_features(data.select(data.x[0]), is_converted=data.is_converted)
            features[data.to_row_indices(np.arange(len(data)))] = selected
        data = replace(data, x=[features], is_converted=True)
        return self._head.evaluate(self.split.get_head_objective(objective), data, precomputed)


def create_predictor(network: Network, nodes: Sequence[Node], execution_config: ExecutionConfig) -> BatchPredictor:
    if split := BackboneSplit.from_network(network, nodes):
        return BackbonePredictor(network, nodes, split, execution_config)
    return BatchPredictor(network, nodes, execution_config)


def _list_image_keys(images: Array) -> list[Hashable]:
    with import_lock:
        import hashlib  # it loads OpenSSL, which a network without a backbone does not need

    return [(image.dtype, hashlib.sha256(np.ascontiguousarray(image).data).digest()) for image in images]
