"""Why a download fails."""

from converter.errors import SampleError

CAUSES = {
    "dead_link": "dead link",
    "not_an_image": "not an image",
    "too_large": "too large",
    "too_slow": "too slow",
    "server_busy": "server busy or failing",
    "opted_out": "opted out",
    "bad_url": "not a web address",
    "private_address": "private address",
}
"""The keys of a report's `counts`, each with its words in the summary."""


def failure(kind: str, url: object, cause: str) -> SampleError:
    assert kind in CAUSES
    return SampleError(f"{str(url)[:300]} {cause}", "Leave such rows out with --on-error skip.", kind=kind)
