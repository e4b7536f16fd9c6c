"""What an operator does with PyTorch's tensors: allocate the results, and make the C++ call.

A small kernel runs for less time than Python takes to describe its call. So all that follows from
the settings and the tensors' layouts is worked out once, and a later call only brings addresses.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from chunkwise import _native
from chunkwise._schemas import DEFAULT_SETTINGS, Schema, Shape
from chunkwise._views import type_name

Results = tuple[Tensor | None, ...]

# A tensor's shape, type, strides, GPU or -1, and its address modulo ALIGNMENT.
Layout = tuple[Shape, torch.dtype, Shape, int, int]
ALIGNMENT = 256  # PyTorch's allocator has at least this on a GPU, and no kernel asks for more.

SIXTEEN_BITS = (torch.bfloat16, torch.float16)

# The arguments of an operator that follow its tensors, and their defaults: every setting of the
# library but a pool's, then which results to return, and then the options of the kernels.
_OF_THE_LIBRARY = {name: x for name, x in DEFAULT_SETTINGS.items() if name != "write_every"}
DEFAULTS = _OF_THE_LIBRARY | {"final_state": False, "extras": False}
DEFAULTS |= {"checkpoint_level": 1, "split_sequences": True}

if TYPE_CHECKING:
    Settings = Any  # A type checker cannot see fields that come from C++.
else:
    Settings = collections.namedtuple("Settings", DEFAULTS, defaults=DEFAULTS.values())

_NAMES = tuple(DEFAULTS)
_SETTINGS = len(DEFAULTS)

# The current GPU, and a GPU's current cudaStream_t. The private functions are faster, since they
# take CUDA to have started and make no Stream object.
current_gpu = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
_current_stream = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
)


def replaced(settings: Settings, **changes: Any) -> Settings:
    """settings._replace(), whose result PyTorch 2.11's compiler loses across a graph break."""
    return Settings(*[changes.get(name, settings[i]) for i, name in enumerate(_NAMES)])


def state_type(dtype: torch.dtype) -> torch.dtype:
    """The type of states and of arithmetic, for vectors of this type."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def run_pass(schema: Schema, backward: bool, *args: Any) -> Results:
    """The forward pass returns the schema's outputs, and then the bytes that it saves. The backward
    pass takes those bytes after its other tensors, and returns the schema's gradients."""
    q, tensors = args[0], args[: -_SETTINGS - backward]
    gpu = q.get_device()
    if gpu >= 0 and gpu != current_gpu():
        with torch.cuda.device(gpu):
            return run_pass(schema, backward, *args)

    layouts, addresses = layouts_of(tensors)
    deterministic = torch.are_deterministic_algorithms_enabled()
    prepared = prepare(schema, backward, deterministic, args[-_SETTINGS:], *layouts)
    if prepared is None:
        for index, name in schema.updated:  # A copy would take the update in the caller's place.
            if (x := tensors[index]) is not None and has_gaps(x.shape, x.stride()):
                got = f"strides {list(x.stride())}"
                raise ValueError(f"{name}: expected a contiguous last dimension, got {got}")
        return run_pass(schema, backward, *without_gaps(tensors), *args[len(tensors) :])
    if backward:
        return prepared.run(q, addresses, args[len(tensors)])
    *outputs, saved = prepared.run(q, addresses)
    if saved is None and schema.may_save(prepared.settings.checkpoint_level):
        saved = q.new_empty(0, dtype=torch.uint8)  # fake_pass() cannot always know that it is none.
    return *outputs, saved


def layouts_of(tensors: Sequence[Tensor | None]) -> tuple[list[Layout | None], list[int]]:
    """Each tensor's layout, and the addresses of those that are present."""
    layouts: list[Layout | None] = []
    addresses = []
    for x in tensors:
        if x is None:
            layouts.append(None)
        else:
            addresses.append(address := x.data_ptr())
            layouts.append((x.shape, x.dtype, x.stride(), x.get_device(), address % ALIGNMENT))
    return layouts, addresses


def fake_pass(schema: Schema, backward: bool, *args: Any) -> Results:
    """run_pass for the compiler, whose tensors have no data and may have symbolic shapes."""
    q, settings = args[0], Settings._make(args[-_SETTINGS:])
    given = {
        n: (x.shape, x.dtype) for n, x in zip(schema.inputs, args, strict=False) if x is not None
    }
    wanted = _results_of(schema, backward, given, settings).values()
    results = [None if like is None else q.new_empty(like[0], dtype=like[1]) for like in wanted]
    if backward:
        return tuple(results)
    if not schema.may_save(settings.checkpoint_level):
        return *results, None
    return *results, q.new_empty(_saved_size(schema, q, given, settings), dtype=torch.uint8)


def _saved_size(
    schema: Schema, q: Tensor, given: Mapping[str, tuple[Shape, torch.dtype]], settings: Settings
) -> Any:
    """The bytes that a forward pass saves, for the compiler. Only the kernels' plan knows them.

    The plan needs a GPU and the sizes, but its answer does not depend on strides or addresses. A
    number is better than a symbol, which keeps the call out of the compiler's CUDA graphs.
    """
    is_static = all(isinstance(size, int) for shape, _ in given.values() for size in shape)
    if is_static and q.is_cuda and torch.cuda.is_available():
        gpu = q.device.index
        layouts = {n: (*like, _dense_strides(like[0]), gpu, 0) for n, like in given.items()}
        deterministic = torch.are_deterministic_algorithms_enabled()
        with torch.cuda.device(gpu):
            return Prepared(schema, False, deterministic, settings, layouts).saved_bytes
    shape_env = q.fake_mode.shape_env if hasattr(q, "fake_mode") else None
    if shape_env is None or (is_static and q.is_cpu):  # The reference saves nothing.
        return 0
    # torch.library's new_dynamic_size() makes the same symbol, but without fullgraph it breaks the
    # graph, in case a later branch reads the size. None does: only our backward pass sees it.
    size = shape_env.create_unbacked_symint()
    torch._check(size >= 0)
    return size


def _results_of(
    schema: Schema,
    backward: bool,
    given: Mapping[str, tuple[Shape, torch.dtype]],
    settings: Settings,
) -> dict[str, tuple[Shape, torch.dtype] | None]:
    """The shape and the type of each of the pass's results that is wanted."""
    narrow = given["q"][1]
    types = dict.fromkeys(("float32", "stored"), state_type(narrow))
    if backward:
        return {
            name: (like[0], types.get(spec.type, like[1]))
            if (like := given.get(name[1:]))
            else None
            for name, spec in schema.gradients.items()
        }
    shapes = schema.output_shapes(
        {name: shape for name, (shape, _) in given.items()},
        state_v_first=settings.state_v_first,
        final_state=settings.final_state,
        extras=settings.extras,
    )
    return {
        name: (shapes[name], types.get(spec.type, narrow)) if name in shapes else None
        for name, spec in schema.outputs.items()
    }


class Prepared:
    """A pass on tensors of known layouts, at any addresses.

    It allocates and returns the results that are not among those tensors.
    """

    def __init__(
        self,
        schema: Schema,
        backward: bool,
        deterministic: bool,
        settings: Settings,
        layouts: dict[str, Layout],
        write_every: int | None = None,
    ) -> None:
        self.schema, self.settings = schema, settings
        self.backward, self.deterministic = backward, deterministic
        level = settings.checkpoint_level
        self.options = _native.CudaOptions(level, settings.split_sequences, deterministic)
        _, self.dtype, _, self.gpu, _ = layouts["q"]
        for name, (_, _, _, gpu, _) in layouts.items():
            if gpu != self.gpu:
                expected, got = (f"cuda:{i}" if i >= 0 else "cpu" for i in (self.gpu, gpu))
                raise ValueError(f"{name}: expected q's device, {expected}; got {got}")

        results = _results_of(schema, backward, {n: x[:2] for n, x in layouts.items()}, settings)
        results = {name: None if name in layouts else like for name, like in results.items()}
        for name, like in results.items():
            if like is not None:
                layouts[name] = (*like, _dense_strides(like[0]), self.gpu, 0)
        self.results = [layouts[name][:3] if like else None for name, like in results.items()]
        views = {  # A plan reads no contents, so any address that is aligned alike will do.
            name: (0 if 0 in shape else ALIGNMENT + excess, type_name(dtype), gpu, shape, strides)
            for name, (shape, dtype, strides, gpu, excess) in layouts.items()
        }
        values = {name: getattr(settings, name) for name in _OF_THE_LIBRARY}
        self.call = _native.Call(schema.name, views, values | {"write_every": write_every})
        self.workspace_bytes, self.saved_bytes = (
            (0, 0) if self.gpu < 0 else self.call.plan_cuda(backward, self.options)
        )

    def run(self, q: Tensor, addresses: list[int], saved: Tensor | None = None) -> Results:
        """All memory comes from PyTorch's allocator, which knows streams and CUDA graphs."""
        device = q.device
        results: list[Tensor | None] = []
        for like in self.results:
            if like is None:
                results.append(None)
            else:
                shape, dtype, strides = like  # No other way to allocate is parsed as fast.
                results.append(x := torch.empty_strided(shape, strides, dtype=dtype, device=device))
                addresses.append(x.data_ptr())
        if self.saved_bytes and not self.backward:
            # The kernels leave gaps in it, which must be cleared for it to repeat.
            allocate = q.new_zeros if self.deterministic else q.new_empty
            saved = allocate(self.saved_bytes, dtype=torch.uint8)

        call = self.call.at(addresses)
        if self.gpu < 0:
            arithmetic, threads = type_name(state_type(self.dtype)), torch.get_num_threads()
            options = _native.ReferenceOptions("chunked", 64, arithmetic, threads)
            call.run_reference(self.backward, options)
        else:
            size = self.workspace_bytes
            workspace = q.new_empty(size, dtype=torch.uint8) if size else None
            call.run_cuda(
                self.backward,
                self.options,
                0 if workspace is None else workspace.data_ptr(),
                size,
                0 if saved is None else saved.data_ptr(),
                0 if saved is None else saved.numel(),
                _current_stream(self.gpu),
            )
        return tuple(results) if self.backward else (*results, saved)


@functools.lru_cache(maxsize=256)
def prepare(
    schema: Schema,
    backward: bool,
    deterministic: bool,
    settings: tuple[Any, ...],
    *layouts: Layout | None,
) -> Prepared | None:
    """None if a tensor must be copied first."""
    pairs = zip((*schema.inputs, *schema.incoming), layouts, strict=False)
    given = {name: layout for name, layout in pairs if layout is not None}
    if any(has_gaps(shape, strides) for shape, _, strides, _, _ in given.values()):
        return None
    return Prepared(schema, backward, deterministic, Settings._make(settings), given)


def without_gaps(tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
    """The tensors, with a dense copy in place of each one whose strides the kernels do not take."""
    return [
        x if x is None or x.is_contiguous() or not has_gaps(x.shape, x.stride()) else x.contiguous()
        for x in tensors
    ]


def has_gaps(shape: Shape, strides: Shape) -> bool:
    """Whether it is a tensor of vectors whose elements are not next to each other."""
    return len(shape) == 4 and 0 not in shape and shape[3] > 1 and strides[3] != 1


def _dense_strides(shape: Sequence[int]) -> Shape:
    strides = [1]
    for extent in shape[:0:-1]:
        strides.insert(0, strides[0] * max(extent, 1))
    return tuple(strides)
