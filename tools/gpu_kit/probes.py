"""Kernels of one instruction each, whose outputs on a GPU test the emulator.

Products get small integers, so that no order of summing changes a bit. The probes
assume no layout: every lane and every byte of shared memory holds random data.
"""

import base64
import ctypes
import hashlib
import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .driver import Array, Driver, open_driver
from .workers import Record, serve

THREADS = 128
# A thread's input words: A in 0-3, B in 4-7, metadata in 8, and the rest is copied
# to shared memory. Its output words are %o0 to %o15.
IN_WORDS, SHARED_WORDS, OUT_WORDS = 44, 32, 16

# The bit patterns of 0, 1, 2 and 3, and of the sign.
SMALL = {
    "f16": (np.uint16, [0, 0x3C00, 0x4000, 0x4200], 0x8000),
    "bf16": (np.uint16, [0, 0x3F80, 0x4000, 0x4040], 0x8000),
    "tf32": (np.uint32, [0, 0x3F800000, 0x40000000, 0x40400000], 0x80000000),
    "e4m3": (np.uint8, [0, 0x38, 0x40, 0x44], 0x80),
}
# The depth of a dense instruction with four registers of A.
DEPTHS = {"f16": 16, "bf16": 16, "tf32": 8, "e4m3": 32, "s8": 32}


def names(prefix: str, first: int, count: int) -> str:
    return "{" + ", ".join(f"%{prefix}{first + i}" for i in range(count)) + "}"


@dataclass(frozen=True)
class Probe:
    name: str
    body: str
    # The type of the data. Those not in `SMALL` get random bits.
    data: str = "b32"
    # For a probe that takes a tensor map of its input, its swizzle mode.
    swizzle: int | None = None

    def get_ptx(self, target: str) -> bytes:
        lines = [
            f".version 8.5\n.target {target}\n.address_size 64",
            ".visible .entry probe(.param .u64 source, .param .u64 result,",
            "    .param .align 64 .b8 map[128]) {",
            f".shared .align 1024 .b8 tile[{4 * SHARED_WORDS * THREADS}];",
            ".shared .align 8 .b64 barrier_;",
            f".reg .b32 %i<{IN_WORDS}>, %o<{OUT_WORDS}>, %t, %s, %w, %r;",
            ".reg .b64 %in, %out, %a, %b; .reg .b16 %h; .reg .pred %p, %q;",
            "ld.param.u64 %in, [source]; ld.param.u64 %out, [result];",
            "mov.u32 %t, %tid.x; mov.u32 %s, tile; mad.lo.u32 %w, %t, 16, %s;",
            f"mad.wide.u32 %in, %t, {4 * IN_WORDS}, %in;",
            f"mad.wide.u32 %out, %t, {4 * OUT_WORDS}, %out;",
        ]
        for i in range(0, IN_WORDS, 4):
            lines.append(f"ld.global.v4.u32 {names('i', i, 4)}, [%in+{4 * i}];")
        for i in range(0, SHARED_WORDS, 4):
            values = names("i", IN_WORDS - SHARED_WORDS + i, 4)
            lines.append(f"st.shared.v4.u32 [%w+{4 * i * THREADS}], {values};")
        lines += [f"mov.b32 %o{i}, 0;" for i in range(OUT_WORDS)]
        lines += ["fence.proxy.async;"] * (target == "sm_90a")
        lines += ["bar.sync 0;", self.body]
        for i in range(0, OUT_WORDS, 4):
            lines.append(f"st.global.v4.u32 [%out+{4 * i}], {names('o', i, 4)};")
        return "\n".join([*lines, "ret;", "}", ""]).encode()

    def get_input(self) -> Array:
        random = np.random.RandomState(zlib.crc32(self.name.encode()))
        size = 4 * THREADS * IN_WORDS
        words = np.frombuffer(random.bytes(size), np.uint32).copy()
        if self.data in SMALL:
            dtype, magnitudes, sign = SMALL[self.data]
            values = np.array(magnitudes + [m | sign for m in magnitudes[1:]], dtype)
            words = random.choice(values, size // values.itemsize).view(np.uint32)
        elif self.data == "f32":
            scales = 4.0 ** random.randint(-12, 10, size // 4)
            reals = random.standard_normal(size // 4) * scales
            words = reals.astype(np.float32).view(np.uint32)
        words = words.reshape(THREADS, IN_WORDS)
        legal = [0x4, 0xE] if self.data == "tf32" else [0x4, 0x8, 0x9, 0xC, 0xD, 0xE]
        words[:, 8] = (random.choice(legal, (THREADS, 8)) << np.arange(0, 32, 4)).sum(1)
        return words

    def get_digest(self, target: str) -> str:
        """Tells whether a recording was made with this very probe."""
        content = self.get_ptx(target) + self.get_input().tobytes()
        return hashlib.sha256(content).hexdigest()[:16]

    def run(self, driver: Driver, target: str) -> Array:
        output = np.zeros((THREADS, OUT_WORDS), np.uint32)
        source, result = driver.upload(self.get_input()), driver.upload(output)
        room = ctypes.create_string_buffer(192)
        tensor_map = (ctypes.c_char * 128).from_buffer(
            room, -ctypes.addressof(room) % 64
        )
        if self.swizzle is not None:
            # 32-bit words, in a matrix of 6 x 20 that every box overhangs.
            sizes, strides = (ctypes.c_uint64 * 2)(6, 20), (ctypes.c_uint64 * 1)(176)
            box = (ctypes.c_uint32 * 2)(get_box_words(self.swizzle), 32)
            layout = sizes, strides, box, (ctypes.c_uint32 * 2)(1, 1), 0, self.swizzle
            driver.call(
                "cuTensorMapEncodeTiled", tensor_map, 2, 2, source, *layout, 0, 0
            )
        arguments = [source, result, tensor_map]
        driver.launch(self.get_ptx(target), "probe", (1, 1), THREADS, arguments)
        driver.download(result, output)
        return output


def get_box_words(swizzle: int) -> int:
    return max(4 << swizzle, 8)


def get_types(data: str) -> tuple[str, str]:
    sums = "s32" if data == "s8" else "f32"
    return sums, f"{sums}.{data}.{data}"


def list_mma(target: str) -> Iterator[Probe]:
    sums = names("o", 0, 4)
    for data, depth in DEPTHS.items():
        if (data, target) == ("e4m3", "sm_80"):
            continue
        result, types = get_types(data)
        # The depth, and the registers of A and of B, of each form.
        forms = [("", depth, 4, 2), (".sp::ordered_metadata", 2 * depth, 4, 4)]
        forms += [(".sp::ordered_metadata", depth, 2, 2)] * (data != "e4m3")
        for form, k, a, b in forms:
            name = f"mma{form}.sync.aligned.m16n8k{k}.row.col.{types}.{result}"
            text = f"{name} {sums}, {names('i', 0, a)}, {names('i', 4, b)}, {sums}"
            if not form:
                yield Probe(name, f"{text};", data)
            for selector in range((32 if data == "tf32" else 64) // k if form else 0):
                yield Probe(f"{name} {selector}", f"{text}, %i8, {selector};", data)


def list_wgmma() -> Iterator[Probe]:
    def describe(register: str, start: int, mode: int) -> str:
        """A descriptor with offsets of 128 and 1024 bytes, which stay in the tile."""
        fields = 128 >> 4 << 16 | 1024 >> 4 << 32 | mode << 62
        return f"""add.u32 %r, %s, {start}; bfe.u32 %r, %r, 4, 14;
            cvt.u64.u32 {register}, %r; or.b64 {register}, {register}, {fields:#x};"""

    flags = (False, True)
    for data, sparse, shared, mode, transposed in itertools.product(
        DEPTHS, flags, flags, range(4), flags
    ):
        # Every layout in f16, and in other types the 128-byte swizzle and none.
        if data != "f16" and (transposed or mode > 1 or mode != shared):
            continue
        # A row of a sparse instruction's B has 64 bytes.
        if sparse and mode == 3 and not transposed:
            continue
        name = f"wgmma.mma_async{'.sp' * sparse}.sync.aligned"
        name += f".m64n16k{DEPTHS[data] << sparse}.{get_types(data)[1]}"
        operands = [names("o", 0, 8), "%a" if shared else names("i", 0, 4), "%b"]
        operands += ["%i8", str(int(shared and DEPTHS[data] < 32))] * sparse + ["1"]
        operands += ["1", "-1"] * (data != "s8")
        operands += [str(int(transposed))] * (1 + shared) * (DEPTHS[data] == 16)
        body = f"""{describe("%a", 0, mode)} {describe("%b", 8192, mode)}
            wgmma.fence.sync.aligned; {name} {", ".join(operands)};
            wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
        if data != "s8":
            # The sign of a zero sum is not specified.
            body += "".join(f"add.rn.f32 %o{i}, %o{i}, 0f00000000;" for i in range(8))
        where = "shared" if shared else "registers"
        yield Probe(
            f"{name} {where} mode {mode}{' transposed' * transposed}", body, data
        )


def list_copies() -> Iterator[Probe]:
    read_back = "".join(
        f"ld.shared.v4.u32 {names('o', 4 * i, 4)}, [%w+{16 * THREADS * i}];"
        for i in (0, 1)
    )
    for suffix in ("", ".trans"):
        name = f"stmatrix.sync.aligned.m8n8.x4{suffix}.shared.b16"
        yield Probe(name, f"{name} [%w], {names('i', 0, 4)}; bar.sync 0; {read_back}")
    for swizzle in range(4):
        size = 4 * 32 * get_box_words(swizzle)
        name = "cp.async.bulk.tensor.2d.shared::cluster.global"
        name += ".mbarrier::complete_tx::bytes"
        body = f"""setp.eq.u32 %p, %t, 0; @%p mbarrier.init.shared.b64 [barrier_], 1;
            fence.proxy.async; bar.sync 0; mov.u64 %a, map; cvta.param.u64 %a, %a;
            @%p mbarrier.arrive.expect_tx.shared.b64 _, [barrier_], {size};
            mov.b32 %r, -3; @%p {name} [%s], [%a, {{%o0, %r}}], [barrier_];
            again: mbarrier.try_wait.parity.shared.b64 %q, [barrier_], 0;
            @!%q bra again; {read_back}"""
        yield Probe(f"{name} swizzle {swizzle}", body, swizzle=swizzle)


def list_probes(target: str) -> list[Probe]:
    probes = list(list_mma(target))
    for suffix in ("", ".trans"):
        name = f"ldmatrix.sync.aligned.m8n8.x4{suffix}.shared.b16"
        probes.append(Probe(name, f"{name} {names('o', 0, 4)}, [%w];"))
    conversions = {
        "cvt.rn.f16x2.f32": "%o0, %i0, %i1;",
        "cvt.rn.bf16x2.f32": "%o0, %i0, %i1;",
        "cvt.rna.tf32.f32": "%o0, %i0;",
        "cvt.rni.s32.f32": "%o0, %i0;",
    }
    if target != "sm_80":
        conversions["cvt.rn.satfinite.e4m3x2.f32"] = (
            "%h, %i0, %i1; cvt.u32.u16 %o0, %h;"
        )
    probes += [
        Probe(name, f"{name} {rest}", "f32") for name, rest in conversions.items()
    ]
    if target == "sm_90a":
        probes += [*list_copies(), *list_wgmma()]
    return probes


def encode(output: Array) -> str:
    return base64.b64encode(zlib.compress(output.tobytes())).decode()


def decode(text: str) -> Array:
    words = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint32)
    return words.reshape(THREADS, OUT_WORDS)


def main(arguments: list[str]) -> None:
    library, target, *indices = arguments
    probes = list_probes(target)
    with open_driver(library) as driver:

        def work(index: int) -> Record:
            return {
                "device": driver.get_name(),
                "digest": probes[index].get_digest(target),
                "output": encode(probes[index].run(driver, target)),
            }

        serve(indices, work)
