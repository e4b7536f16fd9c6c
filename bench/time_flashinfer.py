"""Times FlashInfer's prefill kernels for the gated delta rule, and its serving steps.

    pip install torch "flashinfer-python[cu13]==0.7.8.post1"
    python bench/time_flashinfer.py --out flashinfer.json

Neither has a backward pass. A prefill takes the decay itself and not its logarithm, and beta in
float32. Both are converted before the timing. A decay of 1 makes the gated rule plain. A step takes
the raw inputs and the pool as they are.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable

import torch
from peers.inputs import Tensors
from peers.peer import Call, Peer, end_to_end, output_of
from peers.program import main
from peers.results import Task
from peers.workloads import Workload, is_delta_rule, lengths_of, offsets_of, serving_steps

# A prefill's two routes, by their value of `use_cp`. Both are exact. By default it chooses one.
FORMS = {"whole_sequences": False, "context_parallel": True}


def gated_step(x: Tensors, o: torch.Tensor) -> Callable[[], object]:
    """Its main function cannot write a slot after each token, so that takes one for each type."""
    arguments: dict[str, object] = {name: x[name] for name in ("q", "k", "v", "A_log", "dt_bias")}
    arguments |= {"a": x["g"], "b": x["beta"], "output": o, "disable_state_update": False}
    arguments["initial_state_indices"] = x["state_indices"]
    library = importlib.import_module("flashinfer.gdn_decode")
    if "write_indices" not in x:
        function = library.gated_delta_rule_decode_pretranspose
        return functools.partial(function, state=None, initial_state=x["pool"], **arguments)
    arguments["ssm_state_indices"] = x["write_indices"]
    if x["pool"].dtype == torch.float32:
        return functools.partial(library.gated_delta_rule_mtp, initial_state=x["pool"], **arguments)
    narrow = importlib.import_module("flashinfer.gdn_kernels.gdn_decode_bf16_state")
    return functools.partial(
        narrow.gated_delta_rule_mtp, initial_state_source=x["pool"], **arguments
    )


def kda_step(x: Tensors, o: torch.Tensor) -> Callable[[], object]:
    """The tokens are packed, since on Hopper it would otherwise gather and scatter the states."""
    return functools.partial(
        importlib.import_module("flashinfer").recurrent_kda,
        **{name: x[name].flatten(0, 1)[None] for name in ("q", "k", "v", "g", "beta")},
        A_log=x["A_log"],
        dt_bias=x["dt_bias"],
        initial_state=x["pool"],
        ssm_state_indices=x["state_indices"],
        cu_seqlens=torch.arange(len(o) + 1, dtype=torch.int32, device=o.device),
        use_gate_in_kernel=True,
        beta_is_logit=True,
        output=o.flatten(0, 1)[None],
    )


# All normalize q and k by default.
STEPS = {"gated_delta_rule": gated_step, "kda": kda_step}


class FlashInfer(Peer):
    name = "FlashInfer"
    requirement = "'flashinfer-python[cu13]==0.7.8.post1'"
    passes = ("forward",)
    takes_raw_inputs = True  # Only its steps are given any.

    def implementation(self) -> str:
        return f"FlashInfer {importlib.import_module('flashinfer').__version__}"

    def workloads(self) -> list[Workload]:
        return super().workloads() + serving_steps()

    def forms(self, workload: Workload) -> tuple[str, ...]:
        if "pool" in workload:
            return ("step",)
        can_run = is_delta_rule(workload) and workload["K"] == workload["V"] == 128
        return tuple(FORMS) if can_run and not workload.get("raw") else ()

    def bind(self, task: Task, inputs: Tensors) -> Call:
        if task.form == "step":
            step = STEPS[task.workload["op"]](inputs, torch.empty_like(inputs["v"]))
            return Call(lambda: output_of(step()), inputs)

        tensors = end_to_end(inputs)
        beta = tensors["beta"] = tensors["beta"].float()
        tensors["g"] = tensors["g"].exp() if "g" in tensors else torch.ones_like(beta)
        run = functools.partial(
            importlib.import_module("flashinfer.gdn_prefill").chunk_gated_delta_rule,
            **tensors,
            cu_seqlens=torch.tensor(offsets_of(task.workload), device=beta.device),
            max_seqlen=max(lengths_of(task.workload)),
            use_cp=FORMS[task.form],
        )
        return Call(run, tensors)


if __name__ == "__main__":
    main(FlashInfer())
