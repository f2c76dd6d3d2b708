"""`InferenceSession`, which runs a model through ONNX Runtime's interface."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tunesmith._arrays import Port
from tunesmith._compatibility import NodeArg, SessionOptions, get_available_providers
from tunesmith._notices import log_once
from tunesmith._runner import Runner, unknown_name_error
from tunesmith._settings import (
    FilePath,
    Settings,
    list_paths,
    list_shapes,
    model_source,
    name_device,
)

_ONNX_TYPES = {"float32": "float", "float64": "double", "str": "string"}


class InferenceSession:
    """A model that is ready to run, with the interface of ONNX Runtime's class of this name.

    The model is compiled once, for all input shapes on a CPU, with the tuning database's schedules.
    Several threads may run one session, and so may the children of a `fork`.

    Args:
        path_or_bytes: An ONNX file, its contents, or `zoo:NAME`.
        sess_options: Gives the number of threads, unless `threads` does.
        providers: Any provider but `CPUExecutionProvider` is ignored with a warning.
        provider_options: Ignored.
        threads: The number of threads. By default, one for each CPU that this process may use.
        db: The tuning database. By default `TUNESMITH_DB`, or a file in the user's data folder.
        records: Files from `tunesmith db export`, which are searched before the database.
        dims: Fixes named dimensions.
        shapes: Fixes the shapes of inputs.
        target: `native`, `avx512`, `avx2`, `neon`, `c`, `opencl` or `cuda`; or one with dot
            products, like `avx512+vnni`.
        device: Which GPU: its number, or a part of its name. By default, the first.
        exact: Rules out every rewrite that changes rounding, such as Winograd's algorithm.
        strassen: Allows Strassen's algorithm, in which a NaN or an outlier spoils other rows.
        precision: `f32`, or `bf16` to round the operands of products with weights.
        pin: Pins each of the session's threads to one CPU.
    """

    def __init__(
        self,
        path_or_bytes: FilePath | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[Any, Any]]] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        threads: int | None = None,
        db: FilePath | None = None,
        records: FilePath | Sequence[FilePath] = (),
        dims: Mapping[str, int] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        target: str = "native",
        device: int | str | None = None,
        exact: bool = False,
        strassen: bool = False,
        precision: str = "f32",
        pin: bool = False,
    ) -> None:
        for provider in [providers] if isinstance(providers, str) else providers or []:
            name = provider if isinstance(provider, str) else provider[0]
            if name not in get_available_providers():
                log_once(
                    f"the provider `{name}` is not available; `target` says where Tunesmith runs"
                )
        if threads is None and sess_options is not None:
            threads = sess_options.intra_op_num_threads or None
        settings = Settings(
            threads=threads,
            db=db,
            records=list_paths(records),
            dims=dict(dims or {}),
            shapes=list_shapes(shapes),
            target=target,
            device=name_device(device),
            exact=exact,
            strassen=strassen,
            precision=precision,
            pin=pin,
        )
        self._runner = Runner(model_source(path_or_bytes), settings)
        self._positions = {port.name: at for at, port in enumerate(self._runner.outputs)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        """Returns the named outputs as new arrays, or all outputs if `output_names` is None.

        In both inputs and outputs, a sequence is a list of arrays and an empty optional is None.
        A key/value cache that is fed back may become read-only, and share memory with its
        successor. `run_options` is ignored.
        """
        for name in output_names or ():
            if name not in self._positions:
                raise unknown_name_error("output", name, self._positions)
        outputs = self._runner.run_by_name(input_feed)
        if not output_names:
            return outputs
        return [outputs[self._positions[name]] for name in output_names]

    def get_inputs(self) -> list[NodeArg]:
        return _describe(self._runner.inputs.values())

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default. `run` takes them too, but `get_inputs` omits them."""
        return _describe(self._runner.overridable.values())

    def get_outputs(self) -> list[NodeArg]:
        return _describe(self._runner.outputs)

    def get_providers(self) -> list[str]:
        return get_available_providers()


def _describe(ports: Iterable[Port]) -> list[NodeArg]:
    return [
        NodeArg(port.name, _onnx_type_name(port), [] if port.keys else list(port.shape or []))
        for port in ports
    ]


def _onnx_type_name(port: Port) -> str:
    tensor = f"tensor({_ONNX_TYPES.get(port.declared, port.declared)})"
    if port.keys:
        return f"seq(map({'string' if isinstance(port.keys[0], str) else 'int64'},{tensor}))"
    present = f"seq({tensor})" if port.is_list else tensor
    return f"optional({present})" if port.is_optional else present
