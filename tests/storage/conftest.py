from tests.jobs.cluster.conftest import bucket, photos, server

__all__ = ["bucket", "photos", "server"]
