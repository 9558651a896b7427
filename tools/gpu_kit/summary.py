"""Turns the kit's results into the figures that the goals speak of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import geometric_mean

from .workers import Record

# The bytes in f16 from which a weight counts as large.
LARGE = 100e6
MAX_LISTED = 10


@dataclass
class Case:
    """A layer and a number of tokens, with its times in microseconds."""

    format: str
    features: int
    depth: int
    tokens: int
    # The cost model's choice comes first. A trial without a time is None.
    ours: list[float | None] = field(default_factory=list)
    peers: dict[str, float] = field(default_factory=dict)
    best: float | None = None
    terabytes_per_second: float = 0

    def is_large(self) -> bool:
        return 2 * self.features * self.depth >= LARGE


# The cases, their format, and the least speed-up wanted over each peer.
GOALS: list[tuple[str, str, Callable[[Case], bool], dict[str, float]]] = [
    ("from 2048 tokens", "f16", lambda c: c.tokens >= 2048, {"cusparselt": 1}),
    (
        "up to 64 tokens, large weights",
        "f16",
        lambda c: c.tokens <= 64 and c.is_large(),
        {"cublas": 1.5, "cusparselt": 1.3},
    ),
    (
        "up to 32 tokens, large weights",
        "int4",
        lambda c: c.tokens <= 32 and c.is_large(),
        {"cublas": 3.5},
    ),
    (
        "one token, large weights",
        "spqr",
        lambda c: c.tokens == 1 and c.is_large(),
        {"cublas": 2.5},
    ),
    (
        "up to 64 tokens, smaller weights",
        "f16",
        lambda c: c.tokens <= 64 and not c.is_large(),
        {"cusparselt": 1.5, "cublas": 1},
    ),
]


def get_time(record: Record) -> float | None:
    return None if "failure" in record else record.get("microseconds")


def list_cases(results: Record) -> list[Case]:
    cases: dict[tuple[str, int, int, int], Case] = {}
    for trial in results["trials"]:
        key = trial["format"], trial["features"], trial["depth"], trial["tokens"]
        case = cases.setdefault(key, Case(*key))
        case.ours.append(time := get_time(trial))
        if time and (not case.best or time < case.best):
            case.best, case.terabytes_per_second = (
                time,
                trial["weight_bytes"] / time / 1e6,
            )
        for peer in results["peers"]:
            same = ("peer", "features", "depth", "tokens")
            if all(peer.get(k) == trial[k] for k in same) and (time := get_time(peer)):
                case.peers[peer["library"]] = time
    return list(cases.values())


def compare(cases: list[Case], library: str, goal: float | None) -> str:
    timed = [(c, c.best) for c in cases if c.best and library in c.peers]
    if not timed:
        return f"  {library}: not measured"
    ratios = [case.peers[library] / best for case, best in timed]
    line = f"  {geometric_mean(ratios):.2f}x {library}"
    line += f" (goal {goal}x)" if goal else ""
    line += f", worst {min(ratios):.2f}x, {len(timed)} of {len(cases)} cases"
    untuned = [c.peers[library] / first for c, _ in timed if (first := c.ours[0])]
    if len(untuned) == len(timed):
        line += f"; untuned {geometric_mean(untuned):.2f}x"
    return line


def describe_speed(results: Record) -> list[str]:
    cases = list_cases(results)
    lines = ["Geometric means of the speed-ups, with the best candidate of each case:"]
    for title, kind, includes, goals in GOALS:
        some = [case for case in cases if case.format == kind and includes(case)]
        lines.append(f"{kind}, {title}")
        lines += [compare(some, library, goal) for library, goal in goals.items()]
        rates = [case.terabytes_per_second for case in some if case.best]
        if rates and "large" in title:
            lines.append(f"  weights are read at {geometric_mean(rates):.2f} TB/s")
    for kind in dict.fromkeys(case.format for case in cases):
        some = [case for case in cases if case.format == kind]
        lines.append(f"{kind}, all cases")
        lines += [compare(some, library, None) for library in ("cublas", "cusparselt")]

    lines.append("BERT-base in f16")
    times = {peer["library"]: get_time(peer) for peer in results["peers"]}
    for library, goal in (("torch.compile", " (goal 1.2x)"), ("torch", "")):
        if (ours := get_time(results["bert"])) and (theirs := times.get(library)):
            lines.append(f"  {theirs / ours:.2f}x {library}{goal}, at {ours:.0f} us")
        else:
            lines.append(f"  {library}: not measured")
    return lines


def name(record: Record) -> str:
    keys = (
        "name",
        "library",
        "format",
        "peer",
        "tokens",
        "features",
        "depth",
        "schedule",
    )
    return " ".join(str(record[key]) for key in keys if key in record) or "BERT"


def list_failures(results: Record) -> list[Record]:
    """Those of our own code. A peer's failure only leaves a gap."""
    records = [*results["problems"], *results["trials"], results["bert"]]
    return [record for record in records if "failure" in record]


def summarize(results: Record) -> str:
    trials = results["trials"]
    passed = sum(not {"failure", "skipped"} & trial.keys() for trial in trials)
    lines = [
        f"{results['version']} for {results['target']} on {results['device']}",
        f"{passed} of {len(trials)} trials gave right results.",
    ]
    everything = [*results["problems"], *trials, results["bert"], *results["peers"]]
    for outcome in ("failure", "skipped"):
        some = [record for record in everything if outcome in record]
        for record in some[:MAX_LISTED]:
            lines.append(
                f"{outcome}: {name(record)}: {record[outcome].splitlines()[-1]}"
            )
        if len(some) > MAX_LISTED:
            lines.append(f"{outcome}: {len(some) - MAX_LISTED} more in results.json")
    if results["emulated"]:
        return "\n".join([*lines, "Emulated, so nothing was timed."])
    return "\n".join(lines + describe_speed(results))
