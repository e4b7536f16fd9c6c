"""Files of NumPy and PyTorch: all that is in one is judged, named or refused."""

import json
import resource
import subprocess
import zipfile
from pathlib import Path

import chunkwise
import numpy as np
import pytest
import torch
from cases import COMMAND, INCOMING, INPUTS, generate
from safetensors.torch import save_file
from torch.torch_version import TorchVersion

each_suffix = pytest.mark.parametrize("suffix", [".npz", ".pt"])


def save(path, contents):
    if path.endswith(".pt"):
        torch.save(contents, path)
    else:
        np.savez(path, **{name: np.asarray(value) for name, value in contents.items()})


def command(*args, **options):
    return subprocess.run([*COMMAND, *args], capture_output=True, text=True, check=False, **options)


def right_case(flags=""):
    """The inputs and the forward results of a small call."""
    case = generate("gated_delta_rule", f"-T 20 -K 4 -V 6 --dtype float32 --forward-only {flags}")
    return {name: x.float() if x.is_floating_point() else x for name, x in case.items()}


def verify(path, contents, **options):
    save(path, contents)
    return chunkwise.verify_file(path, **options)


@each_suffix
def test_numpys_and_pytorchs_files_are_judged(suffix):
    case = generate("retention", "-T 20 -K 4 -V 4 --dtype float32 --scale 0.3")
    contents = {name: x for name, x in case.items() if name in INPUTS | INCOMING | {"o"}}
    contents |= {"op": "retention", "scale": 0.3, "mask": torch.ones(3, dtype=torch.bool)}
    save(f"right{suffix}", contents)
    save(f"wrong{suffix}", contents | {"o": 2 * case["o"]})
    assert chunkwise.verify_file(f"right{suffix}")
    assert not chunkwise.verify_file(f"right{suffix}", scale=0.5)

    done = command("verify", "--json", f"right{suffix}", f"wrong{suffix}")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    verdicts = {line["file"]: line["pass"] for line in lines}
    assert (done.returncode, verdicts) == (1, {f"right{suffix}": True, f"wrong{suffix}": False})


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


@pytest.mark.parametrize("path", ["case.npz", "case.pt"])
def test_no_code_in_a_file_is_run(path):
    save(path, {"q": Touches()})
    with pytest.raises(ValueError, match=f"{path}: cannot read it as tensors"):
        chunkwise.verify_file(path)
    assert not Path("touched").exists()


def test_the_command_calls_a_broken_file_unusable():
    Path("broken.npz").write_bytes(b"PK\x03\x04")
    done = command("verify", "broken.npz")
    assert done.returncode == 2
    assert "broken.npz: unusable\n  cannot read it" in done.stdout


def test_a_folder_is_judged_whole_and_what_is_no_case_is_named():
    case = right_case()
    Path("cases/deeper").mkdir(parents=True)
    save_file(case, "cases/good.safetensors")
    save("cases/good.npz", case)
    save("cases/deeper/wrong.pt", case | {"o": 2 * case["o"]})
    np.save("cases/o.npy", case["o"].numpy())
    done = command("verify", "--json", "--html", "page.html", "cases")
    lines = map(json.loads, done.stdout.splitlines())
    assert {line["file"]: line["verdict"] for line in lines} == {
        "cases/deeper/wrong.pt": "wrong",
        "cases/good.npz": "pass",
        "cases/good.safetensors": "pass",
    }
    assert done.returncode == 1
    assert "skipped cases/o.npy" in done.stderr
    assert "cases/deeper/wrong.pt" in Path("page.html").read_text()


@pytest.mark.parametrize("sequence", [list, tuple])
def test_offsets_may_be_a_list(sequence):
    offsets = {"cu_seqlens": sequence([0, 7, 20])}
    packed = right_case("--offsets 0,7,20")
    assert verify("right.pt", packed | offsets)
    leaking = verify("leaking.pt", right_case() | offsets)
    assert leaking.failed
    assert "cu_seqlens is ignored" in leaking.text


@pytest.mark.parametrize("offsets", ["0,7,20", [0, 7, None], list(torch.tensor([0, 7, 20]))])
def test_offsets_in_any_other_form_are_not_overlooked(offsets):
    with pytest.raises(ValueError, match="could be cu_seqlens, but is no tensor"):
        verify("leaking.pt", right_case() | {"cu_seqlens": offsets})


def test_a_result_may_be_nested_lists_of_numbers():
    case = right_case("--states")
    assert verify("case.pt", case | {"ht": case["ht"].tolist()}, precision="float32")
    assert verify("case.pt", case | {"ht": (case["ht"] / 2).tolist()}, precision="float32").failed


def test_nested_tensors_and_settings_are_read_by_their_innermost_names():
    case = right_case("--states --scale 0.3")
    results = {"o": case.pop("o"), "final_state": case.pop("ht")}
    contents = {"inputs": case, "outputs": results, "config": {"scale": 0.3, "version": "4.2"}}
    report = verify("case.pt", contents)
    assert report
    for words in ('"outputs.final_state" as ht', '"config.scale" as scale', '"config.version"'):
        assert words in report.text
    assert chunkwise.verify_file("case.pt", ignore="config").failed
    results["final_state"] /= 2
    assert verify("case.pt", contents).failed


def test_nested_members_that_compete_are_ambiguous():
    case = right_case("--states")
    o, ht = case.pop("o"), case.pop("ht")
    with pytest.raises(ValueError, match=r'"expected\.o" and "mine\.o" could be o'):
        verify("case.pt", case | {"expected": {"o": o}, "mine": {"o": 2 * o}})
    assert chunkwise.verify_file("case.pt", ignore=["expected"]).failed

    with pytest.raises(ValueError, match=r'"returned\.0" is unread.* --tensor ht=returned\.1'):
        verify("case.pt", case | {"returned": (o, ht / 2)})
    report = chunkwise.verify_file("case.pt", tensors={"o": "returned.0", "ht": "returned.1"})
    assert report.failed

    with pytest.raises(ValueError, match="disagree on scale"):
        verify("case.pt", case | {"o": o, "scale": 0.5, "call": {"scale": 1.0}})
    with pytest.raises(ValueError, match=r"two of its members have the key a\.b"):
        verify("case.pt", case | {"o": o, "a.b": 1, "a": {"b": 2}})


@each_suffix
def test_a_result_of_a_type_that_cannot_be_read_is_refused_under_any_name(suffix):
    case = right_case("--states")
    bits = (case.pop("ht") / 2).bfloat16().view(torch.uint16)
    with pytest.raises(ValueError, match=r"ht: expected a floating-point type.* got uint16"):
        verify(f"case{suffix}", case | {"ht": bits})
    with pytest.raises(ValueError, match="--tensor ht=S to judge it, or --ignore S to"):
        verify(f"case{suffix}", case | {"S": bits})
    assert command("verify", f"case{suffix}").returncode == 2
    assert command("verify", "--ignore", "S", f"case{suffix}").returncode == 0


def test_a_result_that_has_no_dense_data_is_refused():
    case = right_case("--states")
    for ht, words in ((case["ht"].to_sparse(), "sparse_coo"), (case["ht"].to("meta"), "no data")):
        with pytest.raises(ValueError, match=f"ht: expected .*{words}"):
            verify("case.pt", case | {"ht": ht})


def test_whatever_is_left_out_is_named():
    extras = {"mask": torch.ones(3, dtype=torch.bool), "ragged": [[1], [2, 3]], "empty": {}}
    extras |= {"device": torch.device("cpu"), "seed": 7, "tags": ["a"], "\x1b[2J\udc80": 1j}
    extras |= {"kept": [True] * 20000, "by_pair": {(1, 2): 3}}
    report = verify("case.pt", right_case() | extras | {"h0": None})
    assert report
    assert '"kept"' in report.text
    assert '"by_pair.#0"' in report.text
    for key in ("mask", "ragged.1", "empty", "device", "seed", "tags.0", "?[2J\\udc80"):
        assert f'"{key}"' in report.text

    save("case.npz", right_case() | {"bits": np.zeros(3, "V2"), "when": np.datetime64(0, "s")})
    with zipfile.ZipFile("case.npz", "a") as file:
        file.writestr("notes.txt", "")
    assert 'ignored "bits", "notes.txt" and "when"' in chunkwise.verify_file("case.npz").text


def test_any_strides_and_byte_order_are_read():
    case = right_case()
    case["k"] = case["k"].mT.contiguous().mT
    assert verify("case.pt", case | {"q": case["q"].requires_grad_()})
    swapped = {
        name: np.asfortranarray(x.detach().numpy().astype(">f4")) for name, x in case.items()
    }
    np.savez_compressed("case.npz", **swapped)
    assert chunkwise.verify_file("case.npz")


def save_claims(path, shapes):
    """A file of a few kilobytes, whose float32 tensors claim these shapes."""
    if path.endswith(".pt"):
        save(path, {name: torch.zeros(1).expand(shape) for name, shape in shapes.items()})
        return
    with zipfile.ZipFile(path, "w") as file:
        for name, shape in shapes.items():
            with file.open(f"{name}.npy", "w") as member:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)


@each_suffix
@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ((1, 1 << 22, 16, 128), "at most 4294967296 elements"),
        ((1, 1 << 18, 1, 2048), "K from 1 to 1024"),
        ((1, 1 << 40, 0, 4), "too large"),
        ((2,) * 9, "at most 8 dimensions"),
    ],
)
def test_the_limits_come_before_any_tensor_is_made_dense(shape, words, suffix):
    def allow_2_gib():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    save_claims(f"huge{suffix}", dict.fromkeys("qkvo", shape))
    done = command("verify", "--op", "retention", f"huge{suffix}", preexec_fn=allow_2_gib)
    assert done.returncode == 2
    assert words in done.stdout


def test_a_huge_tensor_that_is_left_out_is_never_made_dense():
    report = verify("case.pt", right_case() | {"huge": torch.zeros(1).expand(1 << 50)})
    assert report
    assert 'ignored "huge"' in report.text


def test_lists_and_dicts_that_repeat_themselves_are_bounded():
    numbers, dicts, loop = [0.0], {}, []
    for _ in range(3):
        numbers, dicts = [numbers] * 2000, dict.fromkeys(range(2000), dicts)
    loop.append(loop)
    case = right_case()
    for change, words in (
        (dict.fromkeys("qkvo", numbers) | {"op": "retention"}, "too large"),
        ({"extra": dicts}, "at most 16384 members"),
        ({"extra": loop}, "nested at most 16 deep"),
        ({"extra": ["x" * 1000] * 2000}, "bytes of keys and metadata"),
    ):
        with pytest.raises(ValueError, match=words):
            verify("case.pt", case | change)


@pytest.mark.parametrize("version", ["2.5.1", "2.9.1+cu128"])
def test_an_older_pytorch_opens_no_pt_file(version, monkeypatch):
    save("case.pt", right_case())
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    monkeypatch.delattr(torch, "load")
    with pytest.raises(ValueError, match=r"needs PyTorch 2\.10 or later"):
        chunkwise.verify_file("case.pt")
    assert verify("case.npz", right_case())
