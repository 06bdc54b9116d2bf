"""Every size limit, in one place. Past one, the answer is a quick refusal."""

LIMITS = {
    "arms": 10_000,
    "states": 2_000,
    "table entries": 50_000_000,  # states × actions × successors, times the tasks of a batch
    "world entries": 500_000_000,  # numbers in one call of sample_worlds
    "horizon": 10_000_000,
    "tasks": 10_000_000,
    "planned steps": 500_000_000,  # tasks × horizon in one run of plan
    "hyper-state entries": 1_000_000_000,  # numbers that dynamic programming or lookahead would hold
    "simulations": 100_000_000,
    "particles": 1_000_000,
    "inputs": 500,  # features of a continuous input
    "classes": 100,
    "observations": 5_000,  # rows in one belief over continuous inputs
    "candidates": 2_000_000,  # rows of a pool or a table of candidates
    "batch": 10_000,  # trials in one ask
    "generated rows": 200_000_000,
    "log rows": 100_000_000,
}


def check_limit(what: str, size: float, advice: str = "") -> None:
    """Refuse a `size` past the limit named `what`."""
    if size > LIMITS[what]:
        raise ValueError(f"{what}: {size:,.0f} is past the limit of {LIMITS[what]:,}. {advice}".strip())
