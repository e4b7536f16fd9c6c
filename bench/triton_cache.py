"""Fills Triton's cache on all cores.

Triton compiles a kernel's configurations one after another, when it first tunes the kernel. For
flash-linear-attention that is minutes for each shape. A rehearsal of the calls finds what they
would compile, and launches nothing.
"""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import sys
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Any
from unittest import mock

from triton.runtime import Autotuner, JITFunction, driver


@dataclass(frozen=True)
class Build:
    """One configuration of one kernel, for one set of constants."""

    compile: Callable[[], Any]
    warps: int


Builds = dict[Hashable, Build]


@contextlib.contextmanager
def rehearsal() -> Iterator[Builds]:
    """Inside, a launch only notes its build. That of a tuned kernel notes each configuration's."""
    builds: Builds = {}
    run, compile_now = JITFunction.run, JITFunction._do_compile

    def note(kernel: JITFunction, key: Hashable, *args: Any) -> None:
        warps = next(arg.num_warps for arg in args if hasattr(arg, "num_warps"))
        builds[id(kernel), key] = Build(functools.partial(compile_now, kernel, key, *args), warps)

    def do_not_launch(kernel: JITFunction, *args: Any, **kwargs: Any) -> None:
        run(kernel, *args, **kwargs | {"warmup": True})

    def try_each(tuner: Autotuner, *args: Any, **kwargs: Any) -> None:
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        for config in tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs:
            tuner.fn.run(*args, **kwargs, **config.all_kwargs())

    with (
        mock.patch.multiple(JITFunction, run=do_not_launch, _do_compile=note),
        mock.patch.object(Autotuner, "run", try_each),
    ):
        yield builds


_queue: list[Build] = []  # A build cannot be pickled, so the forked processes inherit them.


def _compile(index: int) -> None:
    kernel = _queue[index].compile()
    driver.active.launcher_cls(kernel.src, kernel.metadata)  # This runs the C compiler.


def compile_all(builds: Builds, jobs: int | None) -> None:
    """The processes never touch the GPU. A build that fails is left for the tuner to refuse."""
    _queue[:] = sorted(builds.values(), key=lambda build: build.warps > 2)  # The slowest first.
    with ProcessPoolExecutor(jobs, mp_context=multiprocessing.get_context("fork")) as pool:
        futures = [pool.submit(_compile, index) for index in range(len(_queue))]
        failed = 0
        for done, future in enumerate(as_completed(futures), 1):
            failed += future.exception() is not None
            if done % 100 == 0 or done == len(futures):
                print(f"{done} of {len(futures)} builds, {failed} failed", file=sys.stderr)
