"""`jax.export`, the stored format, and the persistent compilation cache."""

import importlib.metadata
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export

import jax_cann as jc
from cases import CASES, assert_close
from processes import python
from routes import DEVICE, JNP, STAGED

# Programs as a release exported them. Never change one.
STORED = Path(__file__).parent / "stored"
WIDTH = 600  # Beyond the FatreluMul kernel's.


def serialised(case, route, width=WIDTH, dtype=np.float32):
    (batch,) = export.symbolic_shape("batch")
    args = [jax.ShapeDtypeStruct(shape, dtype) for shape in case.shapes((batch, width))]
    platforms = ["cpu", "cuda", "tpu"] if route is JNP else ["cpu", "cann"]
    checks = [] if route is JNP else jc.export_checks()
    fn = jax.jit(case.operator(route.implementation))
    return export.export(fn, platforms=platforms, disabled_checks=checks)(*args).serialize(1)


def check_loaded(route, case, blob, args):
    with route.running(case, launches=None):
        value, pull = jax.vjp(export.deserialize(bytearray(blob)).call, *route.put(args))
        assert_close(value, case.reference(*args), args[0].dtype)
        gradients = pull(jnp.ones_like(value))
        for actual, expected in zip(gradients, case.gradients(1.0, *args), strict=True):
            assert_close(actual, expected, args[0].dtype)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_symbolic_batch_round_trip(route, case):
    blob = serialised(case, route, dtype=jnp.bfloat16)
    for batch in (1, 5):
        check_loaded(route, case, blob, case.operands((batch, WIDTH), jnp.bfloat16))


@pytest.mark.parametrize("route", [STAGED, DEVICE], ids=str)
@pytest.mark.parametrize("file", sorted(STORED.glob("*/*.bin")), ids=lambda file: file.stem)
def test_stored_programs_still_run(route, file):
    (case,) = (case for case in CASES if str(case) == file.stem)
    check_loaded(route, case, file.read_bytes(), case.operands((3, WIDTH)))


def test_every_target_has_a_stored_program():
    programs = [export.deserialize(bytearray(f.read_bytes())) for f in STORED.glob("*/*.bin")]
    stored = set(re.findall(r"@(jax_cann_\w+)", "".join(p.mlir_module() for p in programs)))
    targets = {check.is_custom_call() for check in jc.export_checks()}
    assert stored == targets, "For a new operator, run `python tests/test_export.py` on jax 0.10.2."


def test_a_symbolic_batch_may_exceed_the_kernels_rows():
    case = next(case for case in CASES if case.function == "fatrelu_mul")
    check_loaded(STAGED, case, serialised(case, STAGED, width=1), case.operands((200_001, 1)))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_axis_may_be_symbolic(case):
    shape = export.symbolic_shape("rows, columns")
    specs = [jax.ShapeDtypeStruct(s, np.float32) for s in case.shapes(shape)]
    for route in (JNP, STAGED):
        fn = jax.jit(case.operator(route.implementation))
        blob = export.export(fn, disabled_checks=jc.export_checks())(*specs).serialize(1)
        check_loaded(route, case, blob, case.operands((3, 5)))


def test_aclnn_is_refused_for_other_platforms():
    fn = jax.jit(STAGED.erfc)
    with pytest.raises(RuntimeError, match=r"erfc: .* not on cuda"):
        export.export(fn, platforms=["cpu", "cuda"], disabled_checks=jc.export_checks())(1.0)


def test_the_jnp_artefact_needs_no_jax_cann(tmp_path):
    for case in CASES:
        (tmp_path / f"{case}.bin").write_bytes(serialised(case, JNP, width=4))
        np.savez(tmp_path / f"{case}.npz", *case.operands((3, 4)))
    python(
        """
        import pathlib, sys
        sys.modules["jax_cann"] = None  # Importing it now fails.
        import jax, numpy as np
        for file in pathlib.Path().glob("*.bin"):
            program = jax.export.deserialize(bytearray(file.read_bytes()))
            np.save(f"{file.stem}.npy", program.call(*np.load(f"{file.stem}.npz").values()))
        """,
        cwd=tmp_path,
    )
    for case in CASES:
        assert_close(np.load(tmp_path / f"{case}.npy"), case.reference(*case.operands((3, 4))))


def test_the_aclnn_artefact_is_made_without_cann_and_says_so_when_run():
    output = python(
        """
        import jax, jax_cann as jc
        fn = jax.jit(lambda x: jc.erfc(x, implementation="aclnn"))
        program = jax.export.export(fn, disabled_checks=jc.export_checks())(1.0)
        try:
            program.call(1.0).block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            print(error)
        """
    )
    assert "erfc on float32[1]: CANN was not found" in output


def test_the_persistent_cache_keeps_the_routes_apart(tmp_path):
    program = """
        import sys, jax, numpy as np, jax_cann as jc, simulator
        jax.config.update("jax_compilation_cache_dir", "cache")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        hits = []
        jax.monitoring.register_event_listener(lambda name, **_: hits.append("cache_hits" in name))
        for route in sys.argv[1:]:
            before = simulator.calls()["aclnnErfc"]
            jax.jit(lambda x: jc.erfc(x, implementation=route))(np.float32(1)).block_until_ready()
            print(route, simulator.calls()["aclnnErfc"] - before)
        print("hits", sum(hits))
        """
    first = python(program, "jnp", "aclnn", soc="Ascend910B3", cwd=tmp_path)
    second = python(program, "aclnn", "jnp", soc="Ascend910B3", cwd=tmp_path)
    assert first.splitlines() == ["jnp 0", "aclnn 1", "hits 0"]
    assert second.splitlines() == ["aclnn 1", "jnp 0", "hits 2"]


if __name__ == "__main__":
    jax.config.update("jax_traceback_in_locations_limit", 0)  # Or a program holds local paths.
    directory = STORED / importlib.metadata.version("jax_cann")
    directory.mkdir(parents=True, exist_ok=True)
    for case in CASES:
        if not any(STORED.glob(f"*/{case}.bin")):
            (directory / f"{case}.bin").write_bytes(serialised(case, STAGED))
