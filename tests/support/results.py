"""Picks cases and samples out of a JSON result."""


def having(result, status):
    """The cases whose status is `ok`, `skipped` or `failed`."""
    return [case for case in result["cases"] if case["status"] == status]


def measured(result):
    """The cases that were measured, of which there must be some."""
    cases = having(result, "ok")
    assert cases
    return cases


def samples(result):
    """The samples of all cases, none of which may have failed or been skipped."""
    assert {case["status"] for case in result["cases"]} == {"ok"}
    return [sample for case in result["cases"] for sample in case["samples"]]
