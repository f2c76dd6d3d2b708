"""Calls whose inputs or outputs are on a GPU.

If one plan on that GPU makes the whole call, its kernels use the arrays where they are. Any other
call copies them through the host, and so does an array whose type has to be converted.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tunesmith import _native
from tunesmith._arrays import Array, Port
from tunesmith._device import DeviceArray, as_bytes, require_alike, to_host
from tunesmith._fork import between_forks
from tunesmith._narrow import NARROW, Packed
from tunesmith._runner import Runner

# Where an output goes: into this array, into a new one on the GPU with this number, or to the host.
Destination: TypeAlias = DeviceArray | int | None


def call(runner: Runner, feeds: Mapping[str, Any], wanted: Sequence[Destination]) -> list[Any]:
    """Returns every output, in the model's order, as `wanted` has a destination for each."""
    ports, device = [*runner.inputs.values(), *runner.outputs], runner.native.cuda_device()
    are_tensors = not any(it.is_list or it.is_optional or it.has_strings or it.keys for it in ports)
    found = None
    if device is not None and are_tensors and feeds.keys() == runner.inputs.keys():
        found = _find_plan(runner, feeds, device)
    if found is None:
        results = runner.run_by_name({n: to_host(it) for n, it in feeds.items()}, None, None)
    else:
        results = _run(runner, *found, wanted)
    return [_deliver(*each) for each in zip(runner.outputs, results, wanted, strict=True)]


def _find_plan(
    runner: Runner, feeds: Mapping[str, Any], device: int
) -> tuple[_native.DevicePlan, list[int | Array]] | None:
    """The plan for the whole call, with the address or the bytes of each input."""
    arrays: list[Any] = []
    inputs: list[int | Array] = []
    stand_ins = []
    for at, (name, port) in enumerate(runner.inputs.items()):
        value = feeds[name]
        if not (isinstance(value, DeviceArray) and _is_in_place(port, value, device)):
            arrays.append(native := port.value_to_native(to_host(value)))
            inputs.append(as_bytes(native.data if isinstance(native, Packed) else arrays[-1]))
            continue
        inputs.append(value.address)
        # The elements of integers may decide shapes.
        if value.dtype.kind == "f" or runner.native.is_one_plan():
            stand_ins.append(at)
            arrays.append(_stand_in(port, value))
        else:
            arrays.append(port.value_to_native(value.numpy()))
    plan = between_forks(runner.native.whole_plan, arrays, stand_ins)
    return None if plan is None else (plan, inputs)


def _is_in_place(port: Port, array: DeviceArray, device: int | None) -> bool:
    return array.device_id == device and port.takes_as_it_is(array.dtype)


def _stand_in(port: Port, array: DeviceArray) -> Array | Packed:
    if port.carrier in NARROW:
        return Packed(port.carrier, array.shape, np.zeros(array.nbytes, np.uint8))
    return array.stand_in()


def _run(
    runner: Runner,
    plan: _native.DevicePlan,
    inputs: list[int | Array],
    wanted: Sequence[Destination],
) -> list[Any]:
    device = runner.native.cuda_device()
    outputs: list[DeviceArray | Array | Packed] = []
    for port, (carrier, shape), where in zip(runner.outputs, plan.outputs(), wanted, strict=True):
        is_plain = carrier == port.carrier and port.takes_as_it_is(port.dtype)
        if isinstance(where, int) and where == device and is_plain:
            where = DeviceArray.empty(shape, port.dtype, where)
        if isinstance(where, DeviceArray) and is_plain and where.device_id == device:
            require_alike(where, port.dtype, shape, f"the memory for output `{port.name}`")
            outputs.append(where)
        else:
            outputs.append(Port.allocate(carrier, shape))
    buffers = [
        it.address
        if isinstance(it, DeviceArray)
        else as_bytes(it.data if isinstance(it, Packed) else it)
        for it in outputs
    ]
    between_forks(plan.run, inputs, buffers)
    return [
        it if isinstance(it, DeviceArray) else port.value_from_native(it)
        for port, it in zip(runner.outputs, outputs, strict=True)
    ]


def _deliver(port: Port, result: Any, where: Destination) -> Any:
    if where is None or isinstance(result, DeviceArray):
        return result
    if isinstance(where, int):
        return DeviceArray.from_numpy(result, where)
    require_alike(where, result.dtype, result.shape, f"the memory for output `{port.name}`")
    where.write(result)
    return where
