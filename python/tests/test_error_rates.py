"""The hard suite passes sound kernels and fails faulty ones. error_rates.py runs more seeds."""

from dataclasses import replace

import pytest
import torch
from error_rates import false_alarms, verify_planted, verify_sound
from planted import FAULTS
from sound import DESIGNS, rounded, sound

# A check that catches each planted fault. Running the whole suite on each would take minutes.
CAUGHT_BY = {
    "head_ratio_shift": "groups_of_9",
    "decode_head_modulo": "distinct_counts_packed",
    "gram_key_tail": "k100",
    "state_value_tail": "v100",
    "fourth_block_decay": "k256_v256",
    "tail_gate_repeated": "ordinary",
    "lone_tail_token": "length_65",
    "split_warm_up": "long_gate_faint",
    "tail_masked_by_product": "packed_with_nan_padding",
    "empty_state_zeroed": "offsets_0_0_5_h0",
    "empty_shifts_states": "offsets_0_0_5_h0",
    "padding_not_cleared": "packed_with_padding",
    "grid_limit": "65536_heads",
    "scale_cached": "scale",
    "decode_updates_input": "cut_equals_whole_9",
    "state_carried_low": "long_slow_decay",
    "running_sum_decay": "gate_minus_infinity",
    "gate_floor": "gate_strong",
    "decode_beta_clamped": "cross_cosine_99_beta_1.99_gate_zero_t1",
    "inverse_by_squaring": "keys_cosine_90_beta_0.99",
    "norm_epsilon_outside": "l2norm_tiny_keys",
    "do_strides": "strided_equals_dense_9",
    "dg_partial_chunk": "ordinary",
    "dg_mask_after_exp": "gate_strong",
    "dbeta_by_division": "beta_zero",
    "dk_norm_of_normalised": "l2norm",
    "dstate_half": "small_gradients",
    "dh0_of_empty": "offsets_0_0_5_h0",
    "v_token_stride": "fused_equals_dense",
    "state_strides": "transposed_equals_dense",
    "norm_first_tile": "l2norm_k256",
    "first_offset_ignored": "packed_with_leading_padding",
    "decode_by_count": "offsets_0_0_2_3",
    "offsets_cached": "reused_addresses_9",
    "state_buffer_reused": "interleaved_inference",
    "state_operand_half": "small_values",
    "idle_chunk_skipped": "beta_zero",
    "dht_needs_h0": "final_state_only",
    "dk_group_of_four": "groups_of_9",
    "saved_gate_overwritten": "interleaved_calls",
}
BLOWING_UP = {"bfloat16_64", "bfloat16_16"}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault):
    harmless = "length_15"  # It comes first, for the faults that remember an earlier call.
    assert verify_planted(fault, only=[harmless, CAUGHT_BY[fault]]).failed == CAUGHT_BY[fault]


def test_those_checks_pass_without_a_fault():
    report = verify_planted(None, only=sorted(set(CAUGHT_BY.values())))
    assert report.passed == len(set(CAUGHT_BY.values())), report


@pytest.mark.parametrize("name", DESIGNS)
def test_a_sound_kernel_fails_only_where_its_inverse_blows_up(name):
    report = verify_sound(name)
    assert not false_alarms(report), report
    assert report.declined == 0
    assert report.failed == ("long_repeated_key" if name in BLOWING_UP else None)


def test_an_inverse_that_blows_up_slowly_is_named_too():
    # Where it blows up depends on every rounding, and sums in float32 differ from CPU to CPU.
    name = "tf32_truncated_64"
    design = replace(DESIGNS[name], arithmetic=torch.float64, stored=lambda x: rounded(x, 14))
    (cause,) = verify_sound(name, sound(design), only="long_repeated_key", seed=5).causes
    assert "triangular inverse" in cause.reason


@pytest.mark.parametrize("tensor", ["q", "k", "v", "g", "beta", "initial_state"])
@pytest.mark.parametrize("name", ["bfloat16_64", "tf32_truncated_64"])
def test_a_gradient_that_is_3_percent_off_fails(name, tensor):
    kernel = sound(DESIGNS[name])

    def off(q, k, v, g, beta, scale, initial_state=None, output_final_state=False):
        inputs = {"q": q, "k": k, "v": v, "g": g, "beta": beta, "initial_state": initial_state}
        if inputs[tensor] is not None:
            x = inputs[tensor].float()
            inputs[tensor] = (x + 0.03 * (x - x.detach())).to(inputs[tensor].dtype)
        return kernel(**inputs, scale=scale, output_final_state=output_final_state)

    check = verify_sound(name, off, only="ordinary").checks["ordinary"]
    wrong = [result for result, found in check.results.items() if found.verdict == "wrong"]
    assert wrong == ["dh0" if tensor == "initial_state" else f"d{tensor}"]
