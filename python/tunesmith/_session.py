"""`InferenceSession`, which runs a model through ONNX Runtime's interface."""

import os
import shutil
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from tunesmith import _device_call
from tunesmith._binding import IOBinding, OrtValue, unwrapped
from tunesmith._descriptions import ModelMetadata, NodeArg, describe
from tunesmith._device import DeviceArray
from tunesmith._device_call import Destination
from tunesmith._environment import CPU_PROVIDER
from tunesmith._errors import (
    Error,
    FailError,
    InvalidArgumentError,
    InvalidModelError,
    NoSuchFileError,
    RefusedError,
)
from tunesmith._notices import log_once
from tunesmith._options import RunOptions, SessionOptions
from tunesmith._runner import Runner, Spans, unknown_name_error
from tunesmith._settings import (
    FilePath,
    Settings,
    list_paths,
    list_shapes,
    model_source,
    name_device,
)
from tunesmith._watchers import Recording, Trace

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]] | None


class InferenceSession:
    """A model that is ready to run, with the interface of ONNX Runtime's class of this name.

    The model is compiled once, for all input shapes on a CPU, with the tuning database's schedules.
    Several threads may run one session, and so may the children of a `fork`.

    Args:
        path_or_bytes: An ONNX file, its contents, or `zoo:NAME`.
        sess_options: ONNX Runtime's options. `threads` and `dims` come before theirs.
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
        precision: `f32`, `bf16` to round the operands of products with weights, or `tf32` to let
            NVIDIA's tensor cores round those of all products.
        pin: Pins each of the session's threads to one CPU.
        disabled_optimizers, enable_fallback, read_config_from_model: Ignored.
    """

    def __init__(
        self,
        path_or_bytes: FilePath | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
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
        disabled_optimizers: object = None,
        enable_fallback: object = None,
        read_config_from_model: object = None,
    ) -> None:
        self.set_providers(providers)
        # ONNX Runtime's own options are taken too.
        options = self._sess_options = sess_options or SessionOptions()
        if threads is None:
            threads = options.intra_op_num_threads or None
        settings = Settings(
            threads=threads,
            db=db,
            records=list_paths(records),
            dims=dict(dims or {}),
            free_dims=dict(getattr(options, "_free_dimensions", {})),
            denoted_dims=dict(getattr(options, "_denoted_dimensions", {})),
            shapes=list_shapes(shapes),
            target=target,
            device=name_device(device),
            exact=exact,
            strassen=strassen,
            precision=precision,
            pin=pin,
        )
        source = model_source(path_or_bytes)
        self._trace = Trace(options.profile_file_prefix) if options.enable_profiling else None
        start = time.perf_counter_ns()
        self._runner = _open(source, settings)
        if self._trace:
            self._trace.add("session_initialization", start, time.perf_counter_ns())
        if options.optimized_model_filepath:
            _save_copy(source, Path(options.optimized_model_filepath))
        self._recording = None
        if folder := os.environ.get("TUNESMITH_RECORD"):
            self._recording = Recording(Path(folder).absolute(), source, threads)
            weakref.finalize(self, self._recording.save)
        self._positions = {port.name: at for at, port in enumerate(self._runner.outputs)}

        # These are private in ONNX Runtime, but its clients read them.
        self._model_path = source if isinstance(source, str) else None
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()
        self._inputs_meta = self.get_inputs()

    @cached_property
    def _outputs_meta(self) -> list[NodeArg]:
        return self.get_outputs()

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        """Returns the named outputs as new arrays, or all outputs if `output_names` is None.

        In both inputs and outputs, a sequence is a list of arrays and an empty optional is None.
        A key/value cache that is fed back may become read-only, and share memory with its
        successor.
        """
        stop = run_options._stop if isinstance(run_options, RunOptions) else None
        trace, start = self._trace, time.perf_counter_ns()
        spans: Spans | None = [] if trace else None
        try:
            self._require_outputs(output_names or ())
            outputs = self._runner.run_by_name(input_feed, stop, spans)
        except Error as error:
            raise _as_onnx_runtime(error) from None
        if trace:
            trace.add("model_run", start, time.perf_counter_ns())
            for node, begun, ended in spans or ():
                trace.add(node, start + begun, start + ended, is_node=True)
        if self._recording:
            self._recording.add(input_feed, start, time.perf_counter_ns())
        if not output_names:
            return outputs
        return [outputs[self._positions[name]] for name in output_names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: object = None,
    ) -> None:
        """Runs on another thread, which calls back with the outputs, `user_data` and any error."""
        feeds = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feeds, run_options), ""
            except Exception as error:
                outputs, message = [], str(error) or repr(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: object = None,
    ) -> list[OrtValue]:
        wanted = dict.fromkeys(output_names or self._positions)
        outputs = self._run_bound(wanted, unwrapped(input_dict_ort_values), run_options)
        by_name = dict(zip(wanted, outputs, strict=True))
        return [OrtValue(by_name[name]) for name in output_names or wanted]

    def _run_bound(
        self, wanted: Mapping[str, Destination], feeds: Mapping[str, Any], run_options: object
    ) -> list[Any]:
        """Like `run`, for inputs and outputs that may be on a GPU."""
        has_device_input = any(isinstance(value, DeviceArray) for value in feeds.values())
        if not has_device_input and all(where is None for where in wanted.values()):
            return self.run(list(wanted), feeds, run_options)
        try:
            self._require_outputs(wanted)
            places = [wanted.get(name) for name in self._positions]
            outputs = _device_call.call(self._runner, feeds, places)
        except Error as error:
            raise _as_onnx_runtime(error) from None
        return [outputs[self._positions[name]] for name in wanted]

    def _require_outputs(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._positions:
                raise unknown_name_error("output", name, self._positions)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: object = None) -> None:
        iobinding._run(lambda names, feeds: self._run_bound(names, feeds, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return describe(self._runner.inputs.values())

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default. `run` takes them too, but `get_inputs` omits them."""
        return describe(self._runner.overridable.values())

    def get_outputs(self) -> list[NodeArg]:
        return describe(self._runner.inferred_outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._runner.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(self, providers: Providers = None, provider_options: object = None) -> None:
        """Changes nothing, and warns of any provider but the CPU's."""
        for provider in [providers] if isinstance(providers, str) else providers or []:
            name = provider if isinstance(provider, str) else provider[0]
            if name != CPU_PROVIDER:
                log_once(
                    f"the provider `{name}` is not available; `target` says where Tunesmith runs"
                )

    def disable_fallback(self) -> None:
        """Has no effect, since there is no other provider to fall back on."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """Writes the trace and returns its path, which is empty unless profiling was under way."""
        trace, self._trace = self._trace, None
        return trace.save() if trace else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._trace.start_ns if self._trace else 0


def _as_onnx_runtime(error: Error) -> Error:
    return (InvalidArgumentError if isinstance(error, RefusedError) else FailError)(error)


def _open(source: str | bytes, settings: Settings) -> Runner:
    try:
        return Runner(source, settings)
    except RefusedError as error:
        is_missing = isinstance(source, str) and not Path(source).exists()
        raise (NoSuchFileError if is_missing else InvalidModelError)(error) from None


def _save_copy(source: str | bytes, path: Path) -> None:
    log_once("`optimized_model_filepath` gets the model as it is, without any external data")
    if isinstance(source, bytes):
        path.write_bytes(source)
        return
    with suppress(shutil.SameFileError):
        shutil.copyfile(source, path)
