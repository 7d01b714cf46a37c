"""Compiles assertions that the ABI declared in csrc/ agrees with its makers' headers.

ACL's runtime is checked against the headers in the torch-npu wheel, and PJRT against those in the
tensorflow-cpu wheel. Both wheels are downloaded once, into the build directory. No wheel has the
aclnn headers: name a CANN installation, or checkouts of CANN's sources, to check those too.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CSRC = ROOT / "csrc"

# The requirement, and the directory of headers in its wheel.
TORCH_NPU = ("torch-npu==2.10.0", "torch_npu/include/third_party/acl/inc/")
TENSORFLOW = ("tensorflow-cpu==2.22.1", "tensorflow/include/xla/pjrt/c/")

# torch-npu ships a part of ACL's headers, without these functions.
NOT_IN_WHEEL = ("aclrtGetDeviceSatMode", "aclsysGetVersionStr")
# CANN's build generates these headers, so a source checkout cannot have them.
GENERATED = {"FatreluMul"}
# These headers come with a custom operator package, so an installation need not have them.
CUSTOM = {"FastGeluV2"}


def wheel_headers(requirement: str, directory: str, build: Path) -> Path:
    """Unpacks one directory of a wheel, and returns where it is."""
    target = build / requirement.replace("==", "-")
    if not target.is_dir():
        print(f"downloading {requirement}", flush=True)
        with tempfile.TemporaryDirectory(dir=build) as temporary:
            # Only headers are read, so the same wheel serves every host.
            wheel = ["--only-binary=:all:", "--python-version=3.11"]
            wheel += [f"--platform=manylinux_2_{minor}_x86_64" for minor in (27, 28)]
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", *wheel]
            if subprocess.run([*pip, "--dest", temporary, requirement]).returncode:
                sys.exit(f"check_abi: cannot download {requirement}")
            with zipfile.ZipFile(next(Path(temporary).glob("*.whl"))) as archive:
                members = [name for name in archive.namelist() if name.startswith(directory)]
                archive.extractall(Path(temporary, "headers"), members)
            Path(temporary, "headers").rename(target)
    return target / directory


def rows(header: str) -> list[list[str]]:
    """The arguments of each X(...) in the lists of one of our headers."""
    text = re.sub(r"//.*|\\\n|#define X\(.*", "", (CSRC / header).read_text())
    return [re.split(r"\s*,\s*", row) for row in re.findall(r"\bX\(([^)]*)\)", text)]


def constants() -> list[str]:
    """Every constant in types.h, whether it is in a list or not."""
    loose = re.findall(r"\b(ACL\w+) = ", (CSRC / "acl/types.h").read_text())
    return [row[0] for row in rows("acl/types.h")] + loose


def source(includes: Iterable[object], names: Sequence[str], assertions: Iterable[str]) -> str:
    """A file that also compares the constants `names`.

    Our values are read first, because the vendor defines some of these names as macros.
    """
    return "\n".join(
        [
            "#include <type_traits>",
            *(
                f'#include "{CSRC}/acl/{header}.h"'
                for header in ("types", "functions", "operators")
            ),
            *(f"constexpr long long our_{name} = jax_cann::{name};" for name in names),
            *(f'#include "{header}"' for header in includes),
            *(f'static_assert(our_{name} == {name}, "{name} is wrong");' for name in names),
            # Our lists spell types without a namespace, so here they are the vendor's types.
            "#define SAME(result, name, ...) static_assert("
            'std::is_same_v<decltype(name), result(__VA_ARGS__)>, #name " is wrong");',
            *assertions,
            "",
        ]
    )


def same_types(*names: str) -> Iterator[str]:
    return (f'static_assert(std::is_same_v<jax_cann::{n}, ::{n}>, "{n} is wrong");' for n in names)


def runtime_source(absent: Sequence[str] = ()) -> str:
    enums = re.findall(r"^enum (\w+)", (CSRC / "acl/types.h").read_text(), re.MULTILINE)
    # A function that the headers lack is given our own prototype, so that the lists still compile.
    stand_ins = [row for row in rows("acl/functions.h") if row[1] in absent]
    return source(
        [CSRC / "simulator/extra_functions.h", "acl/acl.h"],
        [name for name in constants() if not name.startswith("ACLNN")],
        [
            *(f"{result} {name}({', '.join(types)});" for result, name, *types in stand_ins),
            *same_types("aclError", "aclrtContext", "aclrtStream", "aclrtEvent"),
            *(f"static_assert(sizeof(jax_cann::{name}) == sizeof(::{name}));" for name in enums),
            "ACL_RUNTIME_FUNCTIONS(SAME)",
            "ACL_OPTIONAL_FUNCTIONS(SAME)",
            "SIMULATOR_EXTRA_FUNCTIONS(SAME)",
        ],
    )


def aclnn_source(headers: Iterable[Path], operators: Iterable[list[str]]) -> str:
    assertions = [*same_types("aclnnStatus"), "ACL_BASE_FUNCTIONS(SAME)"]
    for name, *parameters in operators:
        phase1 = ", ".join([*parameters, "uint64_t*", "aclOpExecutor**"])
        assertions += [
            f"SAME(aclnnStatus, aclnn{name}GetWorkspaceSize, {phase1})",
            f"SAME(aclnnStatus, aclnn{name}, void*, uint64_t, aclOpExecutor*, aclrtStream)",
        ]
    names = [name for name in constants() if name.startswith("ACLNN")]
    return source(["aclnn/acl_meta.h", *headers], names, assertions)


def compiles(what: str, file: Path, includes: Iterable[Path]) -> bool:
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-std=c++17", "-fsyntax-only", f"-I{CSRC}", *(f"-isystem{path}" for path in includes)]
    agrees = subprocess.run([*compiler, *flags, file]).returncode == 0
    print(f"{'ok' if agrees else 'FAILED'}: {what}", flush=True)
    return agrees


def written(path: Path, text: str) -> Path:
    path.write_text(text)
    return path


def check_cann(roots: Sequence[Path], build: Path) -> bool:
    """Checks everything but PJRT against an installation's headers, or the sources'."""
    headers = [
        Path(directory, name)
        for root in roots
        for directory, _, names in os.walk(root.resolve())
        for name in names
        if re.fullmatch(r"acl.*\.h|op_errno\.h", name)
    ]
    # A released header is preferred to a test's stub or an experiment of the same name.
    headers.sort(key=lambda path: (bool({"tests", "experimental"} & set(path.parts)), path))

    def find(suffix: str) -> Path:
        found = next((path for path in headers if path.match(suffix)), None)
        return found or sys.exit(f"check_abi: none of the CANN directories has {suffix}")

    includes = [find(name).parents[1] for name in ("acl/acl_rt.h", "aclnn/acl_meta.h")]
    includes.append(find("aclnn_util.h").parent)
    declaring: dict[str, Path] = {}
    for header in headers:
        text = re.sub(r"//.*|/\*(?s:.*?)\*/", "", header.read_text(errors="replace"))
        for name in re.findall(r"\baclnn(\w+)GetWorkspaceSize\s*\(", text):
            declaring.setdefault(name, header)

    declared = rows("acl/operators.h")
    operators = [row for row in declared if row[0] in declaring]
    missing = {row[0] for row in declared} - set(declaring)
    for name in sorted(missing):
        if name in GENERATED:
            print(f"NOT CHECKED: aclnn{name}. Only an installation has its generated header.")
        elif name in CUSTOM:
            print(f"NOT CHECKED: aclnn{name}. Name its custom package, or the ops-nn sources.")
        else:
            print(f"FAILED: no header declares aclnn{name}")
    needed = [find("opdev/op_errno.h"), *dict.fromkeys(declaring[row[0]] for row in operators)]
    runtime = written(build / "acl.cc", runtime_source())
    aclnn = written(build / "aclnn.cc", aclnn_source(needed, operators))
    results = [
        compiles("the ACL runtime, against CANN", runtime, includes),
        compiles(f"nnopbase and {len(operators)} of {len(declared)} operators", aclnn, includes),
    ]
    return all(results) and missing <= GENERATED | CUSTOM


def check_wheels(build: Path) -> bool:
    acl = wheel_headers(*TORCH_NPU, build)
    pjrt = wheel_headers(*TENSORFLOW, build).parents[2]
    runtime = written(build / "acl.cc", runtime_source(absent=NOT_IN_WHEEL))
    results = [
        compiles(f"the ACL runtime, against {TORCH_NPU[0]}", runtime, [acl]),
        compiles(f"PJRT, against {TENSORFLOW[0]}", ROOT / "tools/abi/pjrt.cc", [pjrt]),
    ]
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cann",
        nargs="*",
        type=Path,
        metavar="CANN",
        help="an installation and any custom packages, or checkouts of the runtime, opbase, "
        "ops-math and ops-nn repositories",
    )
    parser.add_argument("--no-wheels", action="store_true", help="check against CANN alone")
    parser.add_argument("--build", type=Path, default=ROOT / "build/abi", help="where to work")
    args = parser.parse_args()
    if args.no_wheels and not args.cann:
        parser.error("--no-wheels needs a CANN directory")
    for root in args.cann:
        if not root.is_dir():
            parser.error(f"{root} is not a directory")
    args.build.mkdir(parents=True, exist_ok=True)
    agrees = args.no_wheels or check_wheels(args.build)
    if args.cann:
        agrees &= check_cann(args.cann, args.build)
    else:
        unchecked = ", ".join([*NOT_IN_WHEEL, "nnopbase and the aclnn operators"])
        print(f"NOT CHECKED: {unchecked}. Name a CANN directory (see --help).")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
