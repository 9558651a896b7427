"""Checks machine code for what the emulator, which runs PTX, cannot see."""

import re

from harness import tool


def list_registers(first, count):
    return frozenset(range(int(first[1:]), int(first[1:]) + count))


def list_written(opcode, operands):
    if opcode.startswith(("LOP3", "SHFL")) and operands[0].startswith("P"):
        operands = operands[1:]
    if not re.fullmatch(r"R\d+", operands[0]):
        return frozenset()
    parts = set(opcode.split("."))
    wide = (
        4 if parts & {"128", "4"} else 2 if parts & {"64", "2", "WIDE", "CS2R"} else 1
    )
    return list_registers(operands[0], wide)


def check_wgmma_operands(cubin):
    """On no path is A or metadata overwritten before a wait covers its wgmma.

    Returns the number of wgmma instructions.
    """
    code, labels = [], {}
    for line in tool("nvdisasm", "-c", cubin).stdout.splitlines():
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = len(code)
        elif parts := re.match(r"\s+/\*\w+\*/\s+(@\S+)?\s*([\w.]+)\s*(.*?)\s*;", line):
            operands = parts[3].replace(".reuse", "").split(", ")
            code.append((parts[1], parts[2], operands))

    # A state is a position, and the operands of each group in flight and the open one.
    idle = (frozenset(),)
    starts = [(i, idle) for i, (_, opcode, _) in enumerate(code) if "GMMA" in opcode]
    pending, seen = list(starts), set()
    while pending:
        position, groups = state = pending.pop()
        guard, opcode, operands = code[position]
        if state in seen:
            continue
        seen.add(state)
        if "GMMA" in opcode:
            read = list_registers(operands[1], 4)
            if ".SP" in opcode:
                read |= list_registers(operands[4], 1)
            groups = (*groups[:-1], groups[-1] | read) + idle * ("gsb0" in operands)
        elif opcode == "WARPGROUP.DEPBAR.LE":
            groups = groups[-1 - int(operands[1], 16) :]
        else:
            overwritten = list_written(opcode, operands) & frozenset().union(*groups)
            assert not overwritten, (opcode, operands)
        if groups == idle:
            continue
        if opcode.startswith("BRA"):
            pending.append((labels[re.search(r"\.L\w+", operands[-1])[0]], groups))
        if guard or len(operands) > 1 or not opcode.startswith(("BRA", "EXIT")):
            pending.append((position + 1, groups))
    return len(starts)
