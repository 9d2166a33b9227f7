"""The gfx950 code in a HIP build: the intended instructions, no spills, and room for the intended occupancy."""

import os
import re
import struct
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

BINARY = Path(os.environ.get("MOAT_BINARY", "build/moat"))
BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"

# Of a compute unit.
SIMDS, REGISTERS_PER_LANE, LDS_BYTES = 4, 512, 160 * 1024

MFMA, COPY, TRANSPOSE = "v_mfma_f32_16x16x32_bf16", "global_load_lds_dwordx4", "ds_read_b64_tr_b16"
FP4, FP8 = "v_cvt_scalef32_pk_bf16_fp4", "v_cvt_scalef32_pk_bf16_fp8"


@dataclass
class Intent:
    blocks: int  # on a compute unit at once
    instructions: tuple[str, ...] = ()
    copies_in_flight: int = 0  # that the main loop leaves pending when it waits


# Keys match the start of a kernel's name.
INTENTS = {
    "skinny_linear_kernel": Intent(2, (MFMA,)),
    "tiled_linear_kernel<256": Intent(1, (MFMA, COPY)),
    "tiled_linear_kernel<128": Intent(2, (MFMA, COPY)),
    "tiled_linear_kernel<64": Intent(2, (MFMA, COPY), 8),
    "pack_experts_kernel": Intent(8),
    "direct_experts_kernel": Intent(3, (MFMA, FP4)),
    "grouped_experts_kernel<64": Intent(3, (MFMA, FP4, COPY), 4),
    "grouped_experts_kernel<128": Intent(2, (MFMA, FP4, COPY), 6),
    "mla_absorb_kernel": Intent(4, (MFMA, COPY, TRANSPOSE)),
    "mla_output_kernel": Intent(8, (MFMA,)),
    "mla_slice_kernel": Intent(2, (MFMA, COPY, TRANSPOSE)),
    "paged_attend_kernel<MlaBf16": Intent(1, (MFMA, COPY, TRANSPOSE), 18),
    "paged_attend_kernel<MlaE4m3": Intent(1, (MFMA, COPY, TRANSPOSE, FP8), 10),
    "paged_attend_kernel<GqaReader<64": Intent(2, (MFMA, COPY, TRANSPOSE), 4),
    "paged_attend_kernel<GqaReader<128": Intent(2, (MFMA, COPY, TRANSPOSE), 8),
    "kda_prepare_kernel": Intent(4, (MFMA, "v_mfma_f32_16x16x4_f32")),
    "kda_scan_kernel": Intent(1, ("v_mfma_f32_16x16x32_f16", "v_mfma_f32_16x16x16_f16", COPY), 24),
    "kda_norm_kernel": Intent(4),
}


@dataclass
class Kernel:
    name: str
    is_gfx950: bool
    facts: dict[str, int]
    code: list[str]


def llvm(tool, *arguments, text=None):
    """From beside the compiler that made the build."""
    compiler = re.search("MOAT_HIP_COMPILER:FILEPATH=(.*)", (BINARY.parent / "CMakeCache.txt").read_text())[1]
    command = [Path(compiler).resolve().parent / tool, *arguments]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def code_objects(program):
    for start in (match.start() for match in re.finditer(BUNDLE_MAGIC, program)):
        entry = start + len(BUNDLE_MAGIC) + 8
        for _ in range(struct.unpack_from("<Q", program, entry - 8)[0]):
            offset, size, name_size = struct.unpack_from("<3Q", program, entry)
            entry += 24 + name_size
            if program[entry - name_size : entry].endswith(b"gfx950"):
                yield program[start + offset : start + offset + size]


def read_kernels(code_object):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(code_object)
        notes, listing = llvm("llvm-readelf", "--notes", file.name), llvm("llvm-objdump", "-d", file.name)
    bodies = dict(re.findall(r"^\w+ <(\w+)>:\n(.*?)(?=^\w+ <|\Z)", listing, re.MULTILINE | re.DOTALL))
    for entry in re.split(r"^  - (?=\.agpr_count)", notes, flags=re.MULTILINE)[1:]:
        symbol = re.search(r"\.symbol: +(\w+)\.kd", entry)[1]
        name = llvm("llvm-cxxfilt", text=symbol).strip().removeprefix("void ")
        yield Kernel(
            re.sub(r"(\w+|\(anonymous namespace\))::", "", name),
            "gfx950::(anonymous namespace)::" in name,
            {key: int(value) for key, value in re.findall(r"\.(\w+): +(\d+)$", entry, re.MULTILINE)},
            [line.partition("//")[0].strip() for line in bodies[symbol].splitlines()],
        )


def resident_blocks(kernel):
    waves = SIMDS * min(8, REGISTERS_PER_LANE // (-(-kernel.facts["vgpr_count"] // 8) * 8))
    by_lds = LDS_BYTES // max(kernel.facts["group_segment_fixed_size"], 1)
    return min(by_lds, waves // (kernel.facts["max_flat_workgroup_size"] // 64))


def faults(kernel, intent):
    found = [f"has no {name}" for name in intent.instructions if not any(x.startswith(name) for x in kernel.code)]
    if kernel.facts["wavefront_size"] != 64:
        found.append("does not have waves of 64")
    if kernel.facts["vgpr_spill_count"] or kernel.facts["private_segment_fixed_size"]:
        found.append(f"uses {kernel.facts['private_segment_fixed_size']} bytes of scratch memory")
    if resident_blocks(kernel) < intent.blocks:
        found.append(f"fits {resident_blocks(kernel)} blocks on a compute unit, not {intent.blocks}")
    if intent.copies_in_flight and f"s_waitcnt vmcnt({intent.copies_in_flight})" not in kernel.code:
        found.append(f"does not leave {intent.copies_in_flight} copies in flight")
    # Copies set M0 behind the compiler's back.
    if COPY in intent.instructions:
        users = [i for i, line in enumerate(kernel.code) if re.search(r"\bm0\b|gpr_idx|movrel", line)]
        if any(not kernel.code[i + 2].startswith(COPY) for i in users):
            found.append("uses M0 for more than copies")
    # A buffer's 32-bit offset can wrap in a large pool.
    if any(re.match("buffer_(load|store)", line) for line in kernel.code):
        found.append("uses a buffer descriptor")
    return found


def intent_of(kernel):
    if not kernel.is_gfx950:
        return Intent(1)
    matches = [intent for prefix, intent in INTENTS.items() if kernel.name.startswith(prefix)]
    assert len(matches) == 1, f"{kernel.name} needs a line in INTENTS"
    return matches[0]


@pytest.fixture(scope="module")
def kernels():
    found = [kernel for part in code_objects(BINARY.read_bytes()) for kernel in read_kernels(part)]
    assert found, f"{BINARY} has no gfx950 code"
    return found


def test_every_kernel_is_as_intended(kernels):
    assert [f"{kernel.name} {fault}" for kernel in kernels for fault in faults(kernel, intent_of(kernel))] == []


def test_every_intended_kernel_is_in_the_program(kernels):
    assert [prefix for prefix in INTENTS if not any(kernel.name.startswith(prefix) for kernel in kernels)] == []


@pytest.mark.parametrize(
    ("facts", "edit", "words"),
    [
        ({"vgpr_spill_count": 1}, ("", ""), "scratch"),
        ({"vgpr_count": 257}, ("", ""), "fits 1 blocks"),
        ({"group_segment_fixed_size": 81 * 1024}, ("", ""), "fits 1 blocks"),
        ({}, (FP4, "v_perm_b32"), f"has no {FP4}"),
        ({}, ("vmcnt(6)", "vmcnt(0)"), "in flight"),
        ({}, ("s_barrier", "s_mov_b32 m0, 0"), "M0"),
    ],
)
def test_a_planted_fault_is_found(kernels, facts, edit, words):
    kernel = next(kernel for kernel in kernels if kernel.name.startswith("grouped_experts_kernel<128"))
    spoilt = replace(kernel, facts=kernel.facts | facts, code=[line.replace(*edit) for line in kernel.code])
    assert [fault for fault in faults(spoilt, intent_of(kernel)) if words in fault]
