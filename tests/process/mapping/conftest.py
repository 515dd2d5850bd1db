from tests.jobs.cluster.conftest import photos

__all__ = ["photos"]
