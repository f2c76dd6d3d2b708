"""An exported graph, and the sessions that hold its weights."""

import tempfile
import weakref
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import torch

from tunesmith._arrays import Array, fingerprint
from tunesmith._errors import RefusedError
from tunesmith._session import InferenceSession
from tunesmith._torch.export import Exported, input_name
from tunesmith._torch.options import Options
from tunesmith._torch.signature import Signature
from tunesmith._tune import tune


class Program:
    def __init__(self, exported: Exported, signature: Signature, options: Options) -> None:
        self.accepts = exported.accepts
        self._model, self._signature, self._options = exported.model, signature, options
        self._budget = options.budget
        # Dynamo shares one graph among modules of the same structure, so there is a session for
        # each set of weight tensors, keyed by their ids. An entry holds the weights' stamps, the
        # session, and the weak references that evict it.
        self._sessions: dict[Hashable, tuple[Hashable, InferenceSession, list[Any]]] = {}

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        signature = self._signature
        feeds = {input_name(at): _to_numpy(arguments[at]) for at in signature.inputs}
        weights = {input_name(at): arguments[at] for at in signature.weights}
        outputs = self._find_session(weights, feeds).run(None, feeds)
        if signature.grad_mode is not None:
            torch.set_grad_enabled(signature.grad_mode)
        return [
            _to_torch(array) if is_tensor else array.item()
            for array, is_tensor in zip(outputs, signature.gives_tensor, strict=True)
        ]

    def _find_session(
        self, weights: dict[str, torch.Tensor], feeds: dict[str, Array]
    ) -> InferenceSession:
        key = tuple(map(id, weights.values()))
        stamp = tuple(map(self._stamp, weights.values()))
        entry = self._sessions.get(key)
        if entry is None or entry[0] != stamp:
            sessions = self._sessions
            # Drop the session as soon as any weight is freed, before its id can be reused.
            watchers = [weakref.ref(w, lambda _: sessions.pop(key, None)) for w in weights.values()]
            entry = sessions[key] = stamp, self._load(weights, feeds), watchers
        return entry[1]

    def _stamp(self, weight: torch.Tensor) -> Hashable:
        """A value that changes when the weight's contents do."""
        # PyTorch's version counter misses writes through `.data` or NumPy, and inference tensors
        # have no counter. A hash sees every write.
        if self._options.hash_weights or weight.is_inference():
            return fingerprint(_to_numpy(weight))
        return weight.data_ptr(), weight._version

    def _load(self, weights: dict[str, torch.Tensor], feeds: dict[str, Array]) -> InferenceSession:
        """Opens a session with these weights. The first load also tunes, if there is a budget."""
        options = self._options
        threads = options.threads or torch.get_num_threads()
        with tempfile.TemporaryDirectory(prefix="tunesmith-") as folder:
            path = _save(self._model, weights, Path(folder))
            if budget := self._budget:
                self._budget = 0
                tune(
                    path, budget, inputs=feeds, threads=threads, db=options.db, exact=options.exact
                )
            return InferenceSession(path, threads=threads, db=options.db, exact=options.exact)


def _save(exported: onnx.ModelProto, weights: dict[str, torch.Tensor], folder: Path) -> Path:
    """Saves the model with the weights as initializers.

    They are stored as external data, because an ONNX file cannot exceed 2 GB.
    """
    model = onnx.ModelProto()
    model.CopyFrom(exported)
    del model.graph.input[:]
    with (folder / "weights").open("wb") as file:
        for value in exported.graph.input:
            if value.name not in weights:
                model.graph.input.append(value)
                continue
            array = _to_numpy(weights[value.name])
            tensor = model.graph.initializer.add(
                name=value.name,
                dims=array.shape,
                data_type=value.type.tensor_type.elem_type,
                data_location=onnx.TensorProto.EXTERNAL,
            )
            external_data = {"location": "weights", "offset": file.tell(), "length": array.nbytes}
            for key, entry in external_data.items():
                tensor.external_data.add(key=key, value=str(entry))
            file.write(array.ravel().view(np.uint8).data)
    path = folder / "graph.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def _to_numpy(tensor: torch.Tensor) -> Array:
    array: Array
    if tensor.dtype == torch.bfloat16:
        array = tensor.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
        return array
    try:
        array = tensor.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise RefusedError(f"it has a tensor that is no plain array: {error}") from None
    return array


def _to_torch(array: Array) -> torch.Tensor:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
