"""ONNX Runtime's options for a session and for a call."""

from enum import IntEnum
from typing import NoReturn

from tunesmith import _native
from tunesmith._errors import RefusedError


class GraphOptimizationLevel(IntEnum):
    """Accepted and ignored: the graph is always optimised."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Accepted and ignored: all threads work on one kernel at a time."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """Accepted and ignored: the compiler orders the nodes."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class SessionOptions:
    """Any attribute may be set. These have an effect, and the others have no bearing on results.

    Attributes:
        intra_op_num_threads: The number of threads, where 0 means all.
        enable_profiling: Whether to keep a trace for `InferenceSession.end_profiling`.
        profile_file_prefix: How the name of the trace's file begins.
        optimized_model_filepath: Gets a copy of the model, since a plan is no ONNX graph.
    """

    def __init__(self) -> None:
        self.intra_op_num_threads = self.inter_op_num_threads = 0
        self.enable_profiling, self.profile_file_prefix = False, "onnxruntime_profile_"
        self.optimized_model_filepath = ""
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order = ExecutionOrder.DEFAULT
        self.enable_cpu_mem_arena = self.enable_mem_pattern = self.enable_mem_reuse = True
        self.use_deterministic_compute, self.use_per_session_threads = False, True
        self.log_severity_level, self.log_verbosity_level, self.logid = -1, 0, ""
        self._entries: dict[str, str] = {}
        self._free_dimensions: dict[str, int] = {}
        self._denoted_dimensions: dict[str, int] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Keeps an entry, which has no effect."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes a named dimension, in those models that have it."""
        self._free_dimensions[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Fixes the open dimensions that the model denotes like `DATA_BATCH`."""
        self._denoted_dimensions[denotation.lower()] = size

    def register_custom_ops_library(self, path: str) -> None:
        """Has no effect: a model that uses the library's operators is refused."""

    def has_providers(self) -> bool:
        return False

    def add_initializer(self, *arguments: object) -> NoReturn:
        raise RefusedError("`SessionOptions` cannot give weights; keep them in the file")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer


class RunOptions:
    """Any attribute may be set. Only `terminate` has an effect."""

    def __init__(self) -> None:
        self.log_severity_level, self.log_verbosity_level, self.logid = -1, 0, ""
        self.only_execute_path_to_fetches = False
        self._entries: dict[str, str] = {}
        self._stop = _native.Stop()

    @property
    def terminate(self) -> bool:
        """While it is set, calls with these options fail. One under way ends between kernels."""
        return self._stop.is_set()

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.set(bool(value))

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Keeps an entry, which has no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> NoReturn:
        raise RefusedError("adapters are not supported; feed their weights as inputs")


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no config entry `{key}`")
    return entries[key]
